#include "cuda_driver.hpp"

#include <dlfcn.h>

#include "error.hpp"

namespace sdtvm::cuda {
namespace {

constexpr char kRemedy[] = ", or export with target=\"llvm\" to run on the CPU";

std::string name_of(const Driver& driver, Result result) {
  const char* name = nullptr;
  return driver.cuGetErrorName(result, &name) ? text("error ", result) : name;
}

Driver start() {
  Driver driver;
  if (Result result = driver.cuInit(0)) {
    throw DeviceError("no GPU: the NVIDIA driver did not start (", name_of(driver, result),
                      "); check nvidia-smi", kRemedy);
  }
  return driver;
}

}  // namespace

void* find(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);  // it is never closed
  if (!library)
    throw DeviceError("no GPU: the NVIDIA driver is not installed; use a machine with one", kRemedy);
  if (void* function = dlsym(library, name)) return function;
  throw DeviceError("the NVIDIA driver lacks ", name, "; install one for CUDA 13", kRemedy);
}

const Driver& driver() {
  static const Driver started = start();
  return started;
}

void check(Result result) {
  if (result == 0) return;
  std::string message = "the CUDA driver reported " + name_of(driver(), result);
  if (result == kOutOfMemory) throw MemoryError(message);
  throw DeviceError(message);
}

}  // namespace sdtvm::cuda
