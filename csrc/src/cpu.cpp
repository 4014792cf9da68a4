#include "cpu.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

#include "error.hpp"
#include "thread_pool.h"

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

// The physical cores that this process may run on. In a container, no more than its quota pays for.
int64_t usable_cores() {
  int64_t usable = std::max(std::thread::hardware_concurrency(), 1u);
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      std::string siblings = std::to_string(cpu);
      std::ifstream(text("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >> siblings;
      cores.insert(siblings);
    }
    usable = cores.size();
  }
  if (int64_t quota, period; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    usable = std::min(usable, ceil_div(quota, period));
  }
  return usable;
}

int64_t wanted_threads() {
  for (const char* name : {"TVM_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* value = std::getenv(name);
    if (long asked = value ? std::strtol(value, nullptr, 10) : 0; asked > 0) return asked;
  }
  return usable_cores();
}

}  // namespace

int64_t Cpu::threads() const {
  static const int64_t threads = [] {
    pthread_atfork(nullptr, nullptr, sdtvm_pool_close);
    return std::min<int64_t>(wanted_threads(), SDTVM_MAX_THREADS);
  }();
  return threads;
}

Queue Cpu::queue(Stream) { return {pthread_self(), std::nullopt}; }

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

}  // namespace sdtvm
