// A sparse result. Its size is known only after `count`, so the library allocates between entry points.
#pragma once

#include "kernel.hpp"

namespace sdtvm {

// The public view, and the memory behind it.
class Product : public sdtvm_csr {
 public:
  Product(Side& side, Stream stream);
  Product(const Product&) = delete;

  void write_values(Side& side, Stream stream) const;

 private:
  void fill(Side& side, const Entry& entry, Stream stream) const;

  uint64_t maker_;  // the side's serial number
  int64_t indptr_length_;
  Memory indptr_, indices_, data_;
};

}  // namespace sdtvm
