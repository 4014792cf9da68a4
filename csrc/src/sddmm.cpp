#include "sddmm.hpp"

#include "tensor.hpp"

namespace sdtvm {

// V, out, alpha, beta and U lead.
Sddmm::Sddmm(const Field& manifest, int ordinal)
    : executable_(manifest["sides"][0], SDTVM_SDDMM, 5, ordinal) {
  info = executable_.info();
  info.name = "sddmm";
}

void Sddmm::sample(const DLTensor* U, const DLTensor* V, const DLTensor* out, double alpha, double beta,
                   Stream stream) {
  Tensor u("U", U, info), v("V", V, info), e = entry_vector("out", out, info.nnz, info);
  if (u.shape.rank != 2 || u.shape[0] != info.rows) {
    throw ArgumentError("sddmm expects U of shape (", info.rows, ", k), got ", u.shape,
                        "; U needs one row for each row of A");
  }
  int64_t width = u.shape[1], extents[] = {info.cols, width};
  if (Shape expected{extents, 2}; !(v.shape == expected)) {
    throw ArgumentError("sddmm expects V of shape ", expected, ", got ", v.shape,
                        "; V needs one row for each column of A, and the width of U");
  }
  require_apart(e, u);
  require_apart(e, v);
  Arguments arguments{v.address, e.address, alpha, beta, u.address};
  executable_.run(arguments, width, u.address | v.address, stream);
}

void Sddmm::update_values(const DLTensor* values, Stream stream) {
  executable_.update_values(entry_vector("values", values, info.nnz, info).address, stream);
}

}  // namespace sdtvm
