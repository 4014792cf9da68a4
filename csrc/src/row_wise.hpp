// Calling a row-wise kernel: SpMV, SpMM, or an operator of one's own.
#pragma once

#include <deque>
#include <mutex>

#include "executable.hpp"
#include "kernel.hpp"
#include "tensor.hpp"

namespace sdtvm {

class RowWise : public sdtvm_kernel {
 public:
  RowWise(const Field& manifest, int ordinal);

  std::unique_ptr<RowWise> transpose() const;
  void multiply(const DLTensor* X, const DLTensor* out, double alpha, double beta,
                const sdtvm_operand* operands, size_t operand_count, Stream stream);
  void update_values(const DLTensor* values, Stream stream) override;

 private:
  // What a kernel shares with its transpose.
  struct Shared {
    Shared(const Field& manifest, int ordinal);

    std::string name;
    bool takes_vector = false, takes_matrix = false;
    std::vector<std::string> operands;
    std::vector<const char*> operand_names;
    std::deque<Executable> sides;
    std::mutex updating;  // or two updates could reach the sides in different orders
  };

  RowWise(std::shared_ptr<Shared> shared, size_t side);
  void require_shapes(const Tensor& x, const Tensor& y) const;
  void append_operands(Arguments& arguments, const sdtvm_operand* given, size_t count, const Tensor& y) const;

  std::shared_ptr<Shared> shared_;
  size_t side_;
};

}  // namespace sdtvm
