// A stand-in for libcuda. Its memory is the host's, and it hands modules and launches to hooks, if any are
// set. Whatever it gives out comes from the heap, so a sanitizer sees what is not given back.
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

enum Result {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidContext = 201,
  kNotReady = 600,
  kNotWhileCapturing = 900
};
constexpr int kRelaxed = 2, kStaticSharedBytes = 16;
constexpr size_t kMemoryBytes = 1 << 30;

struct Module {
  int number, max_dynamic_bytes;
};

int retained = 0;
void* primary = nullptr;
thread_local void* current = nullptr;
thread_local int capture_mode = 0;

}  // namespace

extern "C" {

int fake_major = 9, fake_minor = 0, fake_shared_bytes = 227 << 10;
uint64_t fake_capture = 0;  // if not 0, the capture that every stream but the default one is in
uint64_t fake_generation = 0;  // a handle names another stream in each
int fake_is_busy = 0;          // whether work that was queued is still running
int fake_stream_queries = 0;
int (*fake_on_load)(const void* image) = nullptr;
int (*fake_on_launch)(int module, const unsigned* extents, void* stream, void** arguments) = nullptr;

static int in_context() { return current && current == primary ? kSuccess : kInvalidContext; }
static int may_allocate() {
  return fake_capture && capture_mode != kRelaxed ? kNotWhileCapturing : in_context();
}

static int release(void* memory) {
  if (int result = may_allocate()) return result;
  std::free(memory);
  return kSuccess;
}

static int allocate(void** memory, size_t bytes) {
  if (int result = may_allocate()) return result;
  if (bytes == 0) return kInvalidValue;
  if (bytes > kMemoryBytes || posix_memalign(memory, 256, bytes)) return kOutOfMemory;
  std::memset(*memory, 0xFF, bytes);
  return kSuccess;
}

int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR_FAKE", kSuccess; }
int cuInit(unsigned) { return kSuccess; }
int cuDeviceGetCount(int* count) { return *count = 1, kSuccess; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, kSuccess; }

int cuDeviceGetAttribute(int* value, int which, int) {
  *value = which == 75 ? fake_major : which == 76 ? fake_minor : which == 97 ? fake_shared_bytes : -1;
  return *value < 0 ? kInvalidValue : kSuccess;
}

int cuDevicePrimaryCtxRetain(void** context, int) {
  if (retained++ == 0) primary = std::malloc(1);
  return *context = primary, kSuccess;
}

int cuDevicePrimaryCtxRelease_v2(int) {
  if (--retained == 0) std::free(primary), primary = nullptr;
  return kSuccess;
}

int cuCtxGetCurrent(void** context) { return *context = current, kSuccess; }
int cuCtxPushCurrent_v2(void* context) { return current = context, kSuccess; }
int cuCtxPopCurrent_v2(void** context) { return *context = current, current = nullptr, kSuccess; }

int cuThreadExchangeStreamCaptureMode(int* mode) {
  int old = capture_mode;
  return capture_mode = *mode, *mode = old, kSuccess;
}

int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = kMemoryBytes, in_context(); }
int cuMemAlloc_v2(void** memory, size_t bytes) { return allocate(memory, bytes); }
int cuMemFree_v2(void* memory) { return release(memory); }
int cuMemAllocHost_v2(void** memory, size_t bytes) {
  return allocate(memory, bytes) || !std::memset(*memory, 0, bytes);
}
int cuMemFreeHost(void* memory) { return release(memory); }
int cuMemsetD8Async(void* to, unsigned char byte, size_t bytes, void*) {
  return std::memset(to, byte, bytes), in_context();
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void*) {
  return std::memcpy(to, from, bytes), in_context();
}

int cuStreamCreate(void** stream, unsigned) { return allocate(stream, 1); }
int cuStreamDestroy_v2(void* stream) { return release(stream); }
int cuStreamSynchronize(void*) { return may_allocate(); }

int cuStreamGetCaptureInfo_v2(void*, int* status, uint64_t* capture, void*, void*, void*) {
  ++fake_stream_queries;
  return *status = fake_capture != 0, *capture = fake_capture, in_context();
}

int cuStreamGetId(void* stream, uint64_t* id) {
  *id = fake_generation << 32 | reinterpret_cast<uint64_t>(stream);
  return fake_capture ? kNotWhileCapturing : in_context();
}

int cuEventCreate(void** event, unsigned) { return allocate(event, 1); }
int cuEventDestroy_v2(void* event) { return release(event); }
int cuEventRecord(void*, void*) { return fake_capture ? kNotWhileCapturing : in_context(); }
int cuEventQuery(void*) { return fake_is_busy ? kNotReady : may_allocate(); }

int cuModuleLoadData(Module** module, const void* image) {
  if (int result = allocate(reinterpret_cast<void**>(module), sizeof(Module))) return result;
  return **module = {fake_on_load ? fake_on_load(image) : 0, 0}, kSuccess;
}

int cuModuleUnload(Module* module) { return release(module); }
int cuModuleGetFunction(Module** function, Module* module, const char*) {
  return *function = module, in_context();
}
int cuFuncGetAttribute(int* value, int which, Module*) { return *value = kStaticSharedBytes, which != 1; }

int cuFuncSetAttribute(Module* function, int which, int value) {
  function->max_dynamic_bytes = value;
  return which != 8 || value + kStaticSharedBytes > fake_shared_bytes;
}

struct LaunchConfig {
  unsigned x, y, z, block_x, block_y, block_z, shared_bytes;
  void* stream;
  const int* attributes;
  unsigned attribute_count;
};

int cuLaunchKernelEx(const LaunchConfig* config, Module* function, void** arguments, void**) {
  if (int result = in_context()) return result;
  auto [x, y, z, block_x, block_y, block_z, shared_bytes, stream, attributes, attribute_count] = *config;
  unsigned starts_early = attribute_count == 1 && attributes[0] == 6 && attributes[2] == 1;
  if (!x || !y || !z || y > 65535 || shared_bytes > unsigned(function->max_dynamic_bytes))
    return kInvalidValue;
  const unsigned extents[] = {x, y, z, block_x, block_y, block_z, shared_bytes, starts_early};
  return fake_on_launch ? fake_on_launch(function->number, extents, stream, arguments) : kSuccess;
}

}  // extern "C"
