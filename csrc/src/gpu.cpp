#include "gpu.hpp"

#include <algorithm>

#include "error.hpp"

namespace sdtvm {
namespace {

using cuda::check;
using cuda::driver;
using cuda::Handle;
using Owned = std::shared_ptr<void>;

constexpr int64_t kMaxGridY = 65535;  // tiles past it go on along z
constexpr size_t kKeptQueues = 4;     // before a new stream takes over an idle one's scratch memory

// Makes the context current for a scope. If that fails, so does the driver call that needs it.
class InContext {
 public:
  explicit InContext(const Owned& context) {
    Handle current = nullptr;
    driver().cuCtxGetCurrent(&current);
    is_pushed_ = current != context.get() && driver().cuCtxPushCurrent_v2(context.get()) == 0;
  }
  InContext(const InContext&) = delete;
  ~InContext() {
    if (Handle popped; is_pushed_) driver().cuCtxPopCurrent_v2(&popped);
  }

 private:
  bool is_pushed_;
};

// Also allows allocating and copying while the caller captures a CUDA graph.
class BesideCaptures : InContext {
 public:
  explicit BesideCaptures(const Owned& context) : InContext(context) {
    driver().cuThreadExchangeStreamCaptureMode(&mode_);
  }
  ~BesideCaptures() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  int mode_ = cuda::kCaptureModeRelaxed;
};

// The context lasts as long as anything that was made in it.
Owned own(Handle handle, cuda::Result (*release)(Handle), const Owned& context) {
  return Owned(handle, [release, context](Handle handle) {
    BesideCaptures scope(context);
    release(handle);
  });
}

class GpuFunction : public Function {
 public:
  GpuFunction(const Binary& binary, const Owned& context, int block_shared_bytes)
      : context_(context) {
    config_.block[0] = binary.block_x, config_.block[1] = binary.block_y, config_.block[2] = 1;
    if (binary.starts_early) config_.attributes = &cuda::kStartEarly, config_.attribute_count = 1;
    for (const Parameter& parameter : binary.parameters) codes_ += parameter.code;
    BesideCaptures scope(context_);
    Handle module;
    check(driver().cuModuleLoadData(&module, binary.image.data()));
    module_ = own(module, driver().cuModuleUnload, context_);
    check(driver().cuModuleGetFunction(&function_, module, binary.symbol.c_str()));
    int declared;
    check(driver().cuFuncGetAttribute(&declared, cuda::kStaticSharedBytes, function_));
    check(
        driver().cuFuncSetAttribute(function_, cuda::kMaxDynamicSharedBytes, block_shared_bytes - declared));
  }

  void launch(Argument* arguments, const Grid& grid, Stream stream) const override {
    void* pointers[kMaxParameters];
    for (size_t i = 0; i < codes_.size(); ++i) {
      if (codes_[i] == 'f') arguments[i].single = static_cast<float>(arguments[i].real);
      pointers[i] = &arguments[i].integer;  // an int32 is the start of an int64
    }
    cuda::LaunchConfig config = config_;
    config.grid[0] = grid.blocks;
    config.grid[1] = std::min(grid.tiles, kMaxGridY), config.grid[2] = ceil_div(grid.tiles, kMaxGridY);
    config.shared_bytes = grid.shared_bytes, config.stream = stream;
    InContext scope(context_);
    check(driver().cuLaunchKernelEx(&config, function_, pointers, nullptr));
  }

 private:
  Owned context_, module_;
  Handle function_;
  cuda::LaunchConfig config_{};
  std::string codes_;
};

}  // namespace

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  int count;
  check(driver().cuDeviceGetCount(&count));
  if (ordinal >= count) {
    throw DeviceError("there is no GPU ", ordinal, ": this machine has ", count,
                      "; pass a device below that");
  }
  check(driver().cuDeviceGet(&handle_, ordinal));
  Handle context, stream;
  check(driver().cuDevicePrimaryCtxRetain(&context, handle_));
  context_.reset(context, [device = handle_](Handle) { driver().cuDevicePrimaryCtxRelease_v2(device); });
  BesideCaptures scope(context_);
  check(driver().cuStreamCreate(&stream, cuda::kStreamNonBlocking));
  copy_stream_ = own(stream, driver().cuStreamDestroy_v2, context_);
}

int Gpu::attribute(int which) const {
  int value;
  check(driver().cuDeviceGetAttribute(&value, which, handle_));
  return value;
}

std::pair<int, int> Gpu::capability() const {
  return {attribute(cuda::kCapabilityMajor), attribute(cuda::kCapabilityMinor)};
}

int Gpu::block_shared_bytes() const { return attribute(cuda::kMaxSharedBytesOptIn); }

Memory Gpu::allocate(int64_t bytes) {
  BesideCaptures scope(context_);
  cuda::Pointer memory;
  cuda::Result result = driver().cuMemAlloc_v2(&memory, std::max<int64_t>(bytes, 1));
  if (size_t free, total; result == cuda::kOutOfMemory && driver().cuMemGetInfo_v2(&free, &total) == 0) {
    throw MemoryError("GPU ", ordinal_, " has ", free, " bytes free, and ", bytes, " are needed; free some");
  }
  check(result);
  return own(memory, driver().cuMemFree_v2, context_);
}

Memory Gpu::allocate_for_host(int64_t bytes) {
  BesideCaptures scope(context_);
  void* memory;
  check(driver().cuMemAllocHost_v2(&memory, bytes));
  return own(memory, driver().cuMemFreeHost, context_);
}

void Gpu::clear(const Memory& memory, int64_t bytes) {
  BesideCaptures scope(context_);
  check(driver().cuMemsetD8Async(memory.get(), 0, bytes, copy_stream_.get()));
  wait(copy_stream_.get());
}

void Gpu::write(const Memory& memory, std::string_view bytes) {
  if (bytes.empty()) return;
  BesideCaptures scope(context_);
  check(driver().cuMemcpyHtoDAsync_v2(memory.get(), bytes.data(), bytes.size(), copy_stream_.get()));
  wait(copy_stream_.get());
}

std::unique_ptr<Function> Gpu::load(const Binary& binary) {
  return std::make_unique<GpuFunction>(binary, context_, block_shared_bytes());
}

// A caller may destroy a stream that still has work, and the driver then gives its handle to the next new
// one. So a stream is known by the driver's id for it.
Queue Gpu::queue(Stream stream) {
  if (address_of(stream) <= cuda::kLegacyStream) return {};
  InContext scope(context_);
  int status;
  uint64_t capture, id;
  check(driver().cuStreamGetCaptureInfo_v2(stream, &status, &capture, nullptr, nullptr, nullptr));
  // A graph may be replayed on any stream, beside other graphs, so each capture is a queue of its own.
  if (status) return {static_cast<uint64_t>(address_of(stream)), capture};
  check(driver().cuStreamGetId(stream, &id));
  std::unique_lock lock(mutex_);
  size_t number = queue_for(id);
  StreamQueue* taken = &queues_[number];
  ++taken->callers;
  lock.unlock();
  auto leave = [this, stream](void* turn) {
    auto* taken = static_cast<StreamQueue*>(turn);
    InContext scope(context_);
    std::lock_guard lock(mutex_);
    if (driver().cuEventRecord(taken->last_work.get(), stream) == 0)
      --taken->callers;  // or it never passes on
  };
  return {number + 1, std::nullopt, Queue::Turn(taken, leave)};
}

size_t Gpu::queue_for(uint64_t stream_id) {
  auto known = std::find_if(queues_.begin(), queues_.end(),
                            [&](const StreamQueue& queue) { return queue.stream_id == stream_id; });
  if (known != queues_.end()) return known - queues_.begin();
  BesideCaptures scope(context_);
  for (size_t number = 0; queues_.size() >= kKeptQueues && number < queues_.size(); ++number) {
    StreamQueue& queue = queues_[number];
    if (queue.callers == 0 && driver().cuEventQuery(queue.last_work.get()) == 0) {
      queue.stream_id = stream_id;
      return number;
    }
  }
  Handle event;
  check(driver().cuEventCreate(&event, cuda::kEventDisableTiming));
  queues_.push_back({stream_id, own(event, driver().cuEventDestroy_v2, context_)});
  return queues_.size() - 1;
}

void Gpu::wait(Stream stream) const {
  InContext scope(context_);
  check(driver().cuStreamSynchronize(stream));
}

}  // namespace sdtvm
