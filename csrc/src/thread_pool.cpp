#include "thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string>
#include <thread>

#include "error.hpp"

namespace sdtvm {
namespace {

constexpr long kMaxThreads = 1024;
// A thread polls this long before it sleeps. That bridges a solver's steps between two products, and is
// what an idle pool wastes.
constexpr std::chrono::microseconds kPatience{1000};

// The physical cores that this process may run on.
int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return std::thread::hardware_concurrency();
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(text("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >> siblings;
    cores.insert(siblings);
  }
  return cores.size();
}

int wanted_threads() {
  for (const char* name : {"TVM_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* value = std::getenv(name);
    if (long asked = value ? std::strtol(value, nullptr, 10) : 0; asked > 0)
      return std::min(asked, kMaxThreads);
  }
  return usable_cores();
}

}  // namespace

ThreadPool& ThreadPool::shared() {
  static ThreadPool* pool = [] {
    auto* started = new ThreadPool(wanted_threads());
    // Threads do not survive a fork, so a child finds the pool taken for good.
    static std::atomic<bool>& is_taken = started->is_taken_;
    pthread_atfork(nullptr, nullptr, [] { is_taken = true; });
    return started;
  }();
  return *pool;
}

ThreadPool::ThreadPool(int threads) {
  try {
    for (; group_.tasks < threads; ++group_.tasks)
      std::thread(&ThreadPool::work, this, group_.tasks).detach();
  } catch (const std::exception&) {
    // The system allows no more threads. Those that started share the work.
  }
}

int ThreadPool::run(Task task, void* closure) {
  if (threads() == 1 || is_taken_.exchange(true)) {
    int status = 0;
    for (int index = 0; index < threads() && status == 0; ++index) status = task(index, &group_, closure);
    return status;
  }
  task_ = task;
  closure_ = closure;
  unfinished_ = threads() - 1;
  ++round_;
  announce(started_);
  int status = task(0, &group_, closure);
  await(finished_, [this] { return unfinished_ == 0; });
  if (has_failed_.exchange(false)) status = -1;
  is_taken_ = false;
  return status;
}

void ThreadPool::work(int index) {
  for (uint64_t done = 0;; ++done) {
    await(started_, [&] { return round_ != done; });
    if (task_(index, &group_, closure_)) has_failed_ = true;
    if (--unfinished_ == 0) announce(finished_);
  }
}

template <typename Condition>
void ThreadPool::await(std::condition_variable& signal, Condition is_met) {
  for (auto end = std::chrono::steady_clock::now() + kPatience; std::chrono::steady_clock::now() < end;) {
    if (is_met()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  signal.wait(lock, is_met);
}

void ThreadPool::announce(std::condition_variable& signal) {
  std::lock_guard lock(mutex_);  // or the news could fall between a sleeper's test and its sleep
  signal.notify_all();
}

}  // namespace sdtvm
