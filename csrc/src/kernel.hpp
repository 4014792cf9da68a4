// What every kind of kernel offers behind the public handle.
#pragma once

#include <sdtvm.h>

#include "device.hpp"

struct sdtvm_kernel {
  sdtvm_kernel() = default;
  sdtvm_kernel(const sdtvm_kernel&) = delete;
  virtual ~sdtvm_kernel() = default;

  virtual void update_values(const DLTensor* values, sdtvm::Stream stream) = 0;

  sdtvm_info info{};  // its strings belong to the kernel
};
