// An NVIDIA GPU as a device, through the driver alone.
#pragma once

#include <deque>
#include <mutex>
#include <utility>

#include "cuda_driver.hpp"
#include "device.hpp"

namespace sdtvm {

// It works in the primary context, which CUDA's runtime API also uses.
class Gpu : public Device {
 public:
  explicit Gpu(int ordinal);

  std::pair<int, int> capability() const;
  int block_shared_bytes() const;

  DLDevice place() const override { return {kDLCUDA, ordinal_}; }
  Memory allocate(int64_t bytes) override;
  Memory allocate_for_host(int64_t bytes) override;
  void clear(const Memory& memory, int64_t bytes) override;
  void write(const Memory& memory, std::string_view bytes) override;
  std::unique_ptr<Function> load(const Binary& binary) override;
  Queue queue(Stream stream) override;
  void wait(Stream stream) const override;

 private:
  // It serves one stream at a time, and passes to another only when all its work is done.
  struct StreamQueue {
    uint64_t stream_id;
    std::shared_ptr<void> last_work;  // an event, which outlives the stream
    int callers = 0;                  // those that may have launched, and have not yet recorded it
  };

  int attribute(int which) const;
  size_t queue_for(uint64_t stream_id);

  int ordinal_, handle_ = 0;
  std::shared_ptr<void> context_;
  std::shared_ptr<void> copy_stream_;  // ordered with none of the caller's
  std::mutex mutex_;
  std::deque<StreamQueue> queues_;
};

}  // namespace sdtvm
