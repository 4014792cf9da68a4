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

  // 0 for null.
  Address add_optional(const Field& indices) { return indices.is_null() ? 0 : add(indices.indices()); }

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

// Scratch memory, apart for each queue so that concurrent calls are safe.
class Scratch {
 public:
  explicit Scratch(Device& device) : device_(device) {}

  // At least `bytes` for this queue and this use alone, or 0 for none. They are zero when first handed out.
  Address address(const Queue& queue, size_t use, int64_t bytes) {
    if (bytes == 0) return 0;
    std::lock_guard lock(mutex_);
    Stretch& current = current_[{queue.key(), use}];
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

 private:
  struct Stretch {
    Address address = 0;
    int64_t bytes = 0;
  };

  Device& device_;
  std::mutex mutex_;
  std::map<std::pair<Queue::Key, size_t>, Stretch> current_;
  std::vector<Memory> held_;
};

}  // namespace sdtvm
