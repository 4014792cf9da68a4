// Checking a caller's tensors.
#pragma once

#include <algorithm>
#include <ostream>

#include "device.hpp"
#include "manifest.hpp"

namespace sdtvm {

DLDataType dtype_named(const Field& name);
DLDataType result_dtype(DLDataType stored);
inline int64_t bytes_of(DLDataType dtype) { return dtype.bits / 8; }

// A view of extents that lie elsewhere.
struct Shape {
  const int64_t* extents;
  int rank;

  int64_t operator[](int axis) const { return extents[axis]; }
  bool operator==(const Shape& other) const {
    return std::equal(extents, extents + rank, other.extents, other.extents + other.rank);
  }
};

// As Python prints a tuple.
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

// A tensor that a kernel can use in place, or once it is transposed.
struct Tensor {
  Tensor() = default;
  // `role` names it in refusals.
  Tensor(const char* role, const DLTensor* given, DLDataType dtype, const sdtvm_info& kernel);

  const char* role;
  Shape shape;
  Address address;
  int64_t bytes;  // from its first element to the end of its last
  int64_t element_bytes;
  int64_t pitch = 0;  // in column-major order, the elements from one column's start to the next
};

// The steps, in elements, from row to row and from column to column. A vector lies along the columns, as in
// NumPy, unless its name begins with "row_" or the result is a vector too.
std::pair<int64_t, int64_t> broadcast_strides(const Tensor& operand, const Shape& result);

void require_apart(const Tensor& out, const Tensor& input);

}  // namespace sdtvm
