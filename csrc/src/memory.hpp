// The memory that a kernel holds on its device.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "device.hpp"
#include "manifest.hpp"

namespace sdtvm {

// Arrays for reading only. One that the manifest names twice goes once.
class Uploads {
 public:
  explicit Uploads(Device& device) : device_(device) {}

  Address add(const Array& array) {
    Address& address = known_[{address_of(array.bytes.data()), array.bytes.size()}];
    if (!address) address = copy(array.bytes);
    return address;
  }

  Address add(const std::vector<int32_t>& numbers) {
    return copy({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)});
  }

 private:
  Address copy(std::string_view bytes) {
    held_.push_back(device_.allocate(bytes.size()));
    device_.write(held_.back(), bytes);
    return address_of(held_.back());
  }

  Device& device_;
  std::map<std::pair<Address, size_t>, Address> known_;
  std::vector<Memory> held_;
};

// The Scratch and Count buffers of one queue, by their numbers. Use it while holding `launching`.
class QueueMemory {
 public:
  explicit QueueMemory(Device& device) : device_(device) {}

  // At least `bytes`, or 0 for none. They are zero when first handed out.
  Address scratch(size_t number, int64_t bytes) {
    if (bytes == 0) return 0;
    Stretch& current = current_[number];
    if (current.bytes < bytes) {
      // Queued launches may still use the old one. Doubling keeps all that is outgrown under the newest size.
      bytes = std::max(bytes, 2 * current.bytes);
      Memory memory = device_.allocate(bytes);
      device_.clear(memory, bytes);
      held_.push_back(memory);
      current = {address_of(memory), bytes};
    }
    return current.address;
  }

  const int64_t* count(size_t number) {
    Memory& memory = counts_[number];
    if (!memory) memory = device_.allocate_for_host(sizeof(int64_t));
    return static_cast<const int64_t*>(memory.get());
  }

  std::mutex launching;  // or another thread's launches could come between a call's, and share their memory
  std::mutex counting;   // taken first, and held until the host has read the count

 private:
  struct Stretch {
    Address address = 0;
    int64_t bytes = 0;
  };

  Device& device_;
  std::map<size_t, Stretch> current_;
  std::map<size_t, Memory> counts_;
  std::vector<Memory> held_;
};

// Memory is apart for each queue, so that concurrent calls are safe.
class Queues {
 public:
  explicit Queues(Device& device) : device_(device) {}

  QueueMemory& memory(const Queue& queue) {
    std::lock_guard lock(mutex_);
    return memory_.try_emplace(queue.key(), device_).first->second;
  }

 private:
  Device& device_;
  std::mutex mutex_;
  std::map<Queue::Key, QueueMemory> memory_;
};

}  // namespace sdtvm
