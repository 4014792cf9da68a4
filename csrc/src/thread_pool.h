// The threads that run the parallel loops of CPU kernels, in the C library and in Python alike.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SDTVM_MAX_THREADS = 1024 };

// TVMParallelGroupEnv and FTVMParallelLambda: a task runs its share of a loop, and returns 0 if all is well.
typedef struct {
  void* barrier;
  int32_t tasks;
} sdtvm_task_group;
typedef int (*sdtvm_task)(int index, sdtvm_task_group* group, void* closure);

// A call of a function in TVM's packed convention, but for its arguments.
typedef struct {
  int (*function)(void* self, const void* arguments, int32_t count, void* result);
  void* self;
  int32_t count;
  int32_t threads;  // the most that may share it, with the caller
  double traffic;   // roughly the bytes that it moves, which decide how many do
} sdtvm_job;

// Makes the call, and lends it the pool if it is large enough and no other call has it.
int sdtvm_pool_run(const sdtvm_job* job, const void* arguments);

// In place of TVMBackendParallelLaunch. A call without the pool runs the whole loop itself.
int sdtvm_pool_launch(sdtvm_task task, void* closure, int ignored);

// For a forked child, which has none of the pool's threads. Every later call runs alone.
void sdtvm_pool_close(void);

#ifdef __cplusplus
}
#endif
