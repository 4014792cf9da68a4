#include "cuda_driver.hpp"

#include <dlfcn.h>

#include "error.hpp"

namespace sdtvm::cuda {
namespace {

constexpr char kRemedy[] = ", or export with target=\"llvm\" to run on the CPU";

template <typename Signature>
void find(void* library, const char* name, Signature*& function) {
  function = reinterpret_cast<Signature*>(dlsym(library, name));
  if (!function) throw DeviceError("the NVIDIA driver lacks ", name, "; install one for CUDA 13", kRemedy);
}

std::string name_of(const Driver& driver, Result result) {
  const char* name = nullptr;
  return driver.cuGetErrorName(result, &name) ? text("error ", result) : name;
}

Driver start() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw DeviceError("no GPU: the NVIDIA driver is not installed; use a machine with one", kRemedy);
  Driver driver{};
#define FIND(name) find(library, #name, driver.name)
  FIND(cuGetErrorName);
  FIND(cuInit);
  FIND(cuDeviceGetCount);
  FIND(cuDeviceGet);
  FIND(cuDeviceGetAttribute);
  FIND(cuDevicePrimaryCtxRetain);
  FIND(cuDevicePrimaryCtxRelease_v2);
  FIND(cuCtxGetCurrent);
  FIND(cuCtxPushCurrent_v2);
  FIND(cuCtxPopCurrent_v2);
  FIND(cuThreadExchangeStreamCaptureMode);
  FIND(cuMemGetInfo_v2);
  FIND(cuMemAlloc_v2);
  FIND(cuMemFree_v2);
  FIND(cuMemAllocHost_v2);
  FIND(cuMemFreeHost);
  FIND(cuMemsetD8Async);
  FIND(cuMemcpyHtoDAsync_v2);
  FIND(cuStreamCreate);
  FIND(cuStreamDestroy_v2);
  FIND(cuStreamSynchronize);
  FIND(cuStreamGetCaptureInfo_v2);
  FIND(cuStreamGetId);
  FIND(cuEventCreate);
  FIND(cuEventDestroy_v2);
  FIND(cuEventRecord);
  FIND(cuEventQuery);
  FIND(cuModuleLoadData);
  FIND(cuModuleUnload);
  FIND(cuModuleGetFunction);
  FIND(cuFuncGetAttribute);
  FIND(cuFuncSetAttribute);
  FIND(cuLaunchKernel);
#undef FIND
  if (Result result = driver.cuInit(0)) {
    throw DeviceError("no GPU: the NVIDIA driver did not start (", name_of(driver, result),
                      "); check nvidia-smi", kRemedy);
  }
  return driver;
}

}  // namespace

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
