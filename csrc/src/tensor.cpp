#include "tensor.hpp"

#include <cstring>

namespace sdtvm {
namespace {

constexpr int kMaxRank = 64;
constexpr DLDataType kFloat32{kDLFloat, 32, 1}, kFp8{10, 8, 1};  // kDLFloat8_e4m3fn, from DLPack 1.1 on

// A caller's DLPack may know more types than the enum that this library was built with.
int32_t type_of(const DLDevice& device) {
  int32_t type;
  std::memcpy(&type, &device.device_type, sizeof type);
  return type;
}

std::string name_of(const DLDevice& device) {
  switch (type_of(device)) {
    case kDLCPU:
    case kDLCUDAHost:
      return "the CPU";
    case kDLCUDA:
    case kDLCUDAManaged:
      return text("GPU ", device.device_id);
    default:
      return text("a device of DLPack's type ", type_of(device));
  }
}

bool is_same(DLDataType first, DLDataType second) {
  return first.code == second.code && first.bits == second.bits && first.lanes == second.lanes;
}

std::string name_of(DLDataType dtype) {
  if (is_same(dtype, kFp8)) return "float8_e4m3fn";
  constexpr const char* kFamilies[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string name = dtype.code < std::size(kFamilies) ? text(kFamilies[dtype.code], +dtype.bits)
                                                       : text("DLPack's type ", +dtype.code);
  return dtype.lanes == 1 ? name : text(name, "x", dtype.lanes);
}

bool lies_on(const DLDevice& given, const DLDevice& wanted) {
  int32_t type = type_of(given);
  if (wanted.device_type == kDLCPU) return type == kDLCPU || type == kDLCUDAHost;
  return type == kDLCUDAManaged || (type == kDLCUDA && given.device_id == wanted.device_id);
}

// -1 if no array has this shape.
int64_t size_in_bytes(const Shape& shape, int64_t bytes) {
  for (int axis = 0; axis < shape.rank; ++axis) {
    if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis], &bytes)) return -1;
  }
  return bytes;
}

bool is_contiguous(const Shape& shape, const int64_t* strides) {
  int64_t step = 1;
  for (int axis = shape.rank - 1; strides && axis >= 0; step *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != step) return false;
  }
  return true;
}

// From the first element to the end of the last, or -1 for another order. Columns may have gaps between them.
int64_t column_major_bytes(const Shape& shape, const int64_t* strides, int64_t bytes) {
  if (shape.rank != 2 || (shape[0] > 1 && strides[0] != 1) || strides[1] < shape[0]) return -1;
  int64_t padded[] = {strides[1], shape[1]}, whole = size_in_bytes({padded, 2}, bytes);
  return whole < 0 ? -1 : whole - (strides[1] - shape[0]) * bytes;
}

}  // namespace

DLDataType dtype_named(const Field& name) {
  for (DLDataType dtype : {kFp8, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}, kFloat32, {kDLFloat, 64, 1},
                           {kDLComplex, 64, 1}, {kDLComplex, 128, 1}}) {
    if (name.string() == name_of(dtype)) return dtype;
  }
  throw name.malformed("is not a dtype of sdtvm's");
}

DLDataType result_dtype(DLDataType stored) { return is_same(stored, kFp8) ? kFloat32 : stored; }

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << "(";
  for (int axis = 0; axis < shape.rank; ++axis) stream << (axis ? ", " : "") << shape[axis];
  return stream << (shape.rank == 1 ? ",)" : ")");
}

Tensor::Tensor(const char* role, const DLTensor* given, DLDataType dtype, const sdtvm_info& kernel)
    : role(role), element_bytes(bytes_of(dtype)) {
  auto refusal = [&](const auto&... how) { return ArgumentError(kernel.name, " expects ", role, how...); };
  if (!given) throw refusal(" to be a tensor, got NULL");
  if (!lies_on(given->device, kernel.device)) {
    throw refusal(" on ", name_of(kernel.device), ", got it on ", name_of(given->device), "; copy it there");
  }
  if (!is_same(given->dtype, dtype)) {
    throw refusal(" of dtype ", name_of(dtype), ", got ", name_of(given->dtype), "; convert it");
  }
  if (given->ndim < 0 || given->ndim > kMaxRank) throw refusal(" to have a rank, got ndim ", given->ndim);
  if (given->ndim > 0 && !given->shape) throw refusal(" to have a shape, got NULL");

  shape = {given->shape, given->ndim};
  address = reinterpret_cast<uintptr_t>(given->data) + given->byte_offset;
  bytes = size_in_bytes(shape, bytes_of(dtype));
  if (bytes < 0) throw refusal(" to have a possible shape, got ", shape);
  if (bytes == 0) return;
  if (!given->data) throw refusal(" to have data, got NULL");
  if (!is_contiguous(shape, given->strides)) {
    bytes = column_major_bytes(shape, given->strides, element_bytes);
    if (bytes < 0) {
      throw refusal(" contiguous in row-major order, or a column-major matrix, got shape ", shape,
                    " with strides ", Shape{given->strides, shape.rank}, "; pass a contiguous copy");
    }
    pitch = given->strides[1];
  }
  // C aligns a complex number as its parts. A GPU loads it whole.
  bool is_in_parts = dtype.code == kDLComplex && kernel.device.device_type == kDLCPU;
  if (int64_t alignment = element_bytes / (is_in_parts ? 2 : 1); address % alignment) {
    throw refusal(" at a multiple of ", alignment, " bytes, got the address ",
                  reinterpret_cast<const void*>(address), "; pass an aligned copy");
  }
}

std::pair<int64_t, int64_t> broadcast_strides(const Tensor& operand, const Shape& result) {
  const Shape& shape = operand.shape;
  bool runs_down = result.rank == 1 || std::strncmp(operand.role, "row_", 4) == 0;
  int64_t height = result.rank > 0 ? result[0] : 1, width = result.rank > 1 ? result[1] : 1;
  int64_t rows = 1, columns = 1;
  if (shape.rank == 1) (runs_down ? rows : columns) = shape[0];
  if (shape.rank == 2) rows = shape[0], columns = shape[1];
  bool has_rank = shape.rank <= std::min(result.rank, 2);
  if (has_rank && (rows == 1 || rows == height) && (columns == 1 || columns == width)) {
    return {rows > 1 ? columns : 0, columns > 1};
  }
  std::string remedy =
      runs_down ? text("one number for each row, of shape (", height, ",)")
                : text("shape (", width, ",) for one number a column, or (", height, ", 1) for one a row");
  throw ArgumentError(operand.role, " of shape ", shape, " does not broadcast to the result's ", result,
                      "; pass ", remedy);
}

void require_apart(const Tensor& out, const Tensor& input) {
  auto starts_in = [](const Tensor& inner, const Tensor& outer) {
    return inner.bytes > 0 && uint64_t(inner.address) - uint64_t(outer.address) < uint64_t(outer.bytes);
  };
  if (starts_in(out, input) || starts_in(input, out)) {
    throw ArgumentError("out overlaps ", input.role,
                        ", which is read while out is written; pass a separate tensor");
  }
}

}  // namespace sdtvm
