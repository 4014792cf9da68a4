// Calling a sampled product of two dense matrices.
#pragma once

#include "executable.hpp"
#include "kernel.hpp"

namespace sdtvm {

class Sddmm : public sdtvm_kernel {
 public:
  Sddmm(const Field& manifest, int ordinal);

  void sample(const DLTensor* U, const DLTensor* V, const DLTensor* out, double alpha, double beta,
              Stream stream);
  void update_values(const DLTensor* values, Stream stream) override;

 private:
  Executable executable_;
};

}  // namespace sdtvm
