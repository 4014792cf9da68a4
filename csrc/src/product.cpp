#include "product.hpp"

namespace sdtvm {
namespace {

constexpr DLDataType kIndex{kDLInt, 32, 1};

DLTensor vector_view(const Memory& memory, int64_t* length, DLDataType dtype, DLDevice device) {
  static int64_t unit_stride = 1;
  return {memory.get(), device, 1, dtype, length, &unit_stride, 0};
}

}  // namespace

Product::Product(Side& side, Stream stream) : maker_(side.serial) {
  Device& device = side.executor.device();
  if (device.queue(stream).capture) {
    throw ArgumentError(
        "a CUDA graph cannot hold a call that waits for the product's size; "
        "call sdtvm_spgemm before the capture, and sdtvm_spgemm_values in it");
  }
  rows = side.info.rows;
  cols = side.info.cols;
  indptr_length_ = rows + 1;
  indptr_ = device.allocate(indptr_length_ * bytes_of(kIndex));
  nnz = side.call(side.count, {address_of(indptr_)}, stream);
  if (nnz > kMaxIndex) {
    throw MemoryError("the product has ", nnz, " entries, and 32-bit indices end at ", kMaxIndex,
                      "; multiply a slice of A's rows at a time");
  }
  indices_ = device.allocate(nnz * bytes_of(kIndex));
  data_ = device.allocate(nnz * bytes_of(side.info.dtype));
  indptr = vector_view(indptr_, &indptr_length_, kIndex, side.info.device);
  indices = vector_view(indices_, &nnz, kIndex, side.info.device);
  data = vector_view(data_, &nnz, side.info.dtype, side.info.device);
  fill(side, side.columns, stream);
  fill(side, side.values, stream);
}

void Product::write_values(Side& side, Stream stream) const {
  if (maker_ != side.serial) {
    throw ArgumentError(
        "the product comes from another kernel; pass one that sdtvm_spgemm made with this one");
  }
  fill(side, side.values, stream);
}

void Product::fill(Side& side, const Entry& entry, Stream stream) const {
  side.call(entry, {address_of(indptr_), address_of(indices_), address_of(data_)}, stream);
}

}  // namespace sdtvm
