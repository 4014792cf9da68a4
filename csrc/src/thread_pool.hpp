// The threads that run the parallel loops of CPU kernels.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace sdtvm {

// TVMParallelGroupEnv and FTVMParallelLambda: a task runs its share of a loop, and returns 0 if all is well.
struct TaskGroup {
  void* barrier;
  int32_t tasks;
};
using Task = int (*)(int index, TaskGroup* group, void* closure);

class ThreadPool {
 public:
  // It starts at the first use, and lasts as long as the process.
  static ThreadPool& shared();

  // The caller is one of them.
  int threads() const { return group_.tasks; }

  // Runs a task for each thread. Thread i always takes task i, whose data its caches may still hold.
  // A caller that finds the pool taken runs all the tasks itself.
  int run(Task task, void* closure);

 private:
  explicit ThreadPool(int threads);
  [[noreturn]] void work(int index);
  template <typename Condition>
  void await(std::condition_variable& signal, Condition is_met);
  void announce(std::condition_variable& signal);

  TaskGroup group_{nullptr, 1};
  Task task_ = nullptr;
  void* closure_ = nullptr;
  std::atomic<uint64_t> round_{0};
  alignas(64) std::atomic<int> unfinished_{0};
  std::atomic<bool> is_taken_{false}, has_failed_{false};
  std::mutex mutex_;
  std::condition_variable started_, finished_;
};

}  // namespace sdtvm
