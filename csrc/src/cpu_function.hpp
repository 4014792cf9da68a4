// A CPU binary: a shared library with TVM's packed calling convention, run here without TVM.
#pragma once

#include "device.hpp"

namespace sdtvm {

std::unique_ptr<Function> load_cpu_function(const Binary& binary, int32_t threads);

}  // namespace sdtvm
