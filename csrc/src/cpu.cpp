#include "cpu.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "cpu_function.hpp"
#include "error.hpp"
#include "thread_pool.hpp"

namespace sdtvm {
namespace {

constexpr size_t kCacheLine = 64;
// Linux grants more memory than it has, and kills the process that touches it. Asking what is free takes
// tens of microseconds, so only requests of this size ask.
constexpr int64_t kLargeBytes = 64 << 20;

// In a container, no more than its limit.
int64_t free_bytes() {
  int64_t free = INT64_MAX;
  std::ifstream table("/proc/meminfo");
  for (std::string word; table >> word;) {
    if (int64_t kibibytes; word == "MemAvailable:" && table >> kibibytes) free = kibibytes << 10;
  }
  if (int64_t limit; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) free = std::min(free, limit);
  return free;
}

}  // namespace

int64_t Cpu::threads() const { return ThreadPool::shared().threads(); }

Memory Cpu::allocate(int64_t bytes) {
  if (bytes >= kLargeBytes) {
    if (int64_t free = free_bytes(); free < bytes) {
      throw MemoryError("the CPU has ", free, " bytes free, and ", bytes, " are needed; free some");
    }
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, kCacheLine, std::max<int64_t>(bytes, 1))) {
    throw MemoryError("the CPU could not allocate ", bytes, " bytes; free some");
  }
  return Memory(memory, std::free);
}

void Cpu::clear(const Memory& memory, int64_t bytes) { std::memset(memory.get(), 0, bytes); }

void Cpu::write(const Memory& memory, std::string_view bytes) {
  bytes.copy(static_cast<char*>(memory.get()), bytes.size());
}

std::unique_ptr<Function> Cpu::load(const Binary& binary) { return load_cpu_function(binary); }

}  // namespace sdtvm
