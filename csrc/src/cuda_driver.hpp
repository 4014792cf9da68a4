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

struct LaunchAttribute {  // CUlaunchAttribute
  uint64_t id, value[8];
};
constexpr LaunchAttribute kStartEarly = {6, {1}};  // allows programmatic stream serialization

struct LaunchConfig {  // CUlaunchConfig
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// The address of one of the driver's functions. Throws a DeviceError that says what is missing.
void* find(const char* name);

#define SDTVM_FIND(name, ...) Result (*name)(__VA_ARGS__) = reinterpret_cast<decltype(name)>(find(#name))
struct Driver {
  SDTVM_FIND(cuGetErrorName, Result, const char** name);
  SDTVM_FIND(cuInit, unsigned flags);
  SDTVM_FIND(cuDeviceGetCount, int* count);
  SDTVM_FIND(cuDeviceGet, int* device, int ordinal);
  SDTVM_FIND(cuDeviceGetAttribute, int* value, int attribute, int device);
  SDTVM_FIND(cuDevicePrimaryCtxRetain, Handle* context, int device);
  SDTVM_FIND(cuDevicePrimaryCtxRelease_v2, int device);
  SDTVM_FIND(cuCtxGetCurrent, Handle* context);
  SDTVM_FIND(cuCtxPushCurrent_v2, Handle context);
  SDTVM_FIND(cuCtxPopCurrent_v2, Handle* context);
  SDTVM_FIND(cuThreadExchangeStreamCaptureMode, int* mode);
  SDTVM_FIND(cuMemGetInfo_v2, size_t* free, size_t* total);
  SDTVM_FIND(cuMemAlloc_v2, Pointer* memory, size_t bytes);
  SDTVM_FIND(cuMemFree_v2, Pointer memory);
  SDTVM_FIND(cuMemAllocHost_v2, void** memory, size_t bytes);
  SDTVM_FIND(cuMemFreeHost, void* memory);
  SDTVM_FIND(cuMemsetD8Async, Pointer memory, unsigned char byte, size_t bytes, Handle stream);
  SDTVM_FIND(cuMemcpyHtoDAsync_v2, Pointer to, const void* from, size_t bytes, Handle stream);
  SDTVM_FIND(cuStreamCreate, Handle* stream, unsigned flags);
  SDTVM_FIND(cuStreamDestroy_v2, Handle stream);
  SDTVM_FIND(cuStreamSynchronize, Handle stream);
  SDTVM_FIND(cuStreamGetCaptureInfo_v2, Handle stream, int* status, uint64_t* capture, Handle* graph,
             const Handle** dependencies, size_t* count);
  SDTVM_FIND(cuStreamGetId, Handle stream, uint64_t* id);
  SDTVM_FIND(cuEventCreate, Handle* event, unsigned flags);
  SDTVM_FIND(cuEventDestroy_v2, Handle event);
  SDTVM_FIND(cuEventRecord, Handle event, Handle stream);
  SDTVM_FIND(cuEventQuery, Handle event);
  SDTVM_FIND(cuModuleLoadData, Handle* module, const void* image);
  SDTVM_FIND(cuModuleUnload, Handle module);
  SDTVM_FIND(cuModuleGetFunction, Handle* function, Handle module, const char* name);
  SDTVM_FIND(cuFuncGetAttribute, int* value, int attribute, Handle function);
  SDTVM_FIND(cuFuncSetAttribute, Handle function, int attribute, int value);
  SDTVM_FIND(cuLaunchKernelEx, const LaunchConfig* config, Handle function, void** arguments, void** extra);
};
#undef SDTVM_FIND

// The driver, started. Throws a DeviceError that says what is missing.
const Driver& driver();

// Throws unless the result is success.
void check(Result result);

}  // namespace sdtvm::cuda
