// The part of CUDA's driver API that sdtvm uses, found at run time so that building needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sdtvm::cuda {

using Result = int;     // CUresult: 0 is success
using Handle = void*;   // a context, a stream, an event, a module or a function
using Pointer = void*;  // CUdeviceptr, which is passed alike

constexpr Result kOutOfMemory = 2;
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76, kMaxSharedBytesOptIn = 97;  // CUdevice_attribute
constexpr int kStaticSharedBytes = 1, kMaxDynamicSharedBytes = 8;  // CUfunction_attribute
constexpr int kCaptureModeRelaxed = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventDisableTiming = 2;
constexpr int64_t kLegacyStream = 1;  // another name for the default stream

struct Driver {
  Result (*cuGetErrorName)(Result, const char** name);
  Result (*cuInit)(unsigned flags);
  Result (*cuDeviceGetCount)(int* count);
  Result (*cuDeviceGet)(int* device, int ordinal);
  Result (*cuDeviceGetAttribute)(int* value, int attribute, int device);
  Result (*cuDevicePrimaryCtxRetain)(Handle* context, int device);
  Result (*cuDevicePrimaryCtxRelease_v2)(int device);
  Result (*cuCtxGetCurrent)(Handle* context);
  Result (*cuCtxPushCurrent_v2)(Handle context);
  Result (*cuCtxPopCurrent_v2)(Handle* context);
  Result (*cuThreadExchangeStreamCaptureMode)(int* mode);
  Result (*cuMemGetInfo_v2)(size_t* free, size_t* total);
  Result (*cuMemAlloc_v2)(Pointer* memory, size_t bytes);
  Result (*cuMemFree_v2)(Pointer memory);
  Result (*cuMemAllocHost_v2)(void** memory, size_t bytes);
  Result (*cuMemFreeHost)(void* memory);
  Result (*cuMemsetD8Async)(Pointer memory, unsigned char byte, size_t bytes, Handle stream);
  Result (*cuMemcpyHtoDAsync_v2)(Pointer to, const void* from, size_t bytes, Handle stream);
  Result (*cuStreamCreate)(Handle* stream, unsigned flags);
  Result (*cuStreamDestroy_v2)(Handle stream);
  Result (*cuStreamSynchronize)(Handle stream);
  Result (*cuStreamGetCaptureInfo_v2)(Handle stream, int* status, uint64_t* capture, Handle* graph,
                                      const Handle** dependencies, size_t* count);
  Result (*cuStreamGetId)(Handle stream, uint64_t* id);
  Result (*cuEventCreate)(Handle* event, unsigned flags);
  Result (*cuEventDestroy_v2)(Handle event);
  Result (*cuEventRecord)(Handle event, Handle stream);
  Result (*cuEventQuery)(Handle event);
  Result (*cuModuleLoadData)(Handle* module, const void* image);
  Result (*cuModuleUnload)(Handle module);
  Result (*cuModuleGetFunction)(Handle* function, Handle module, const char* name);
  Result (*cuFuncGetAttribute)(int* value, int attribute, Handle function);
  Result (*cuFuncSetAttribute)(Handle function, int attribute, int value);
  Result (*cuLaunchKernel)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                           Handle stream, void** arguments, void** extra);
};

// The driver, started. Throws a DeviceError that says what is missing.
const Driver& driver();

// Throws unless the result is success.
void check(Result result);

}  // namespace sdtvm::cuda
