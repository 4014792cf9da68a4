// Task i is offered to worker i, whose caches may still hold its data. But whoever is free takes a task that
// has not been begun, so a caller never waits for a worker that has no core, is asleep, or could not start.
//
// Python runs this file as LLVM IR, so that it needs no C compiler: after a change, run emit_ir.sh.
// That IR serves every 64-bit Linux, so use nothing that differs among them: no system call by number, no
// assembly and no thread-local variable.
#define _GNU_SOURCE
#include "thread_pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

// In bytes of traffic. A call of less than about ten microseconds stays on its thread. A larger one is cut
// into tasks that outlast handing them over. Waking a worker costs the caller far more, so a lone call wakes
// few.
enum { kLeastShared = 384 << 10, kLeastTask = 64 << 10, kPerWaking = 1536 << 10 };

// In nanoseconds. A worker polls long enough to bridge a solver's steps between two products, and then
// sleeps. It ends once starting another would cost nothing beside the time that has passed.
enum { kSecond = 1000000000, kPolling = kSecond / 1000, kSleeping = kSecond / 10 };
// A caller that has nothing left to take polls at least this long, since it would be as slow to wake.
enum { kLeastPatience = 50000 };

enum { kAbsent, kAsleep, kAwake };
enum { kFree, kClosed };           // the owners that are no thread
enum { kCallerSleeps = 1 << 30 };  // a flag in the count of unfinished tasks

typedef struct {
  _Alignas(64) atomic_bool has_offer;
  atomic_int state;
  sem_t alarm;
} Worker;

static struct {
  _Atomic pthread_t owner;
  int wakings;
  int64_t last_end;
  sdtvm_task_group group;
  sdtvm_task task;
  void* closure;
  union {
    femode_t mode;  // the caller's rounding and flushing, so that a result is the same whoever computes it
    char room_on_any_processor[32];
  };
  atomic_int tasks;  // as in the group, for a worker that is still looking when the next loop is offered
  _Alignas(64) atomic_int unfinished;
  atomic_bool has_failed;
  sem_t finished;
  Worker workers[SDTVM_MAX_THREADS];  // the first stands for the caller
} pool;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

static int least(int a, double b) { return a < b ? a : (int)b; }
static int ceil_div(int count, int step) { return (count + step - 1) / step; }

static void take(Worker* worker) {
  if (!worker->has_offer || !atomic_exchange(&worker->has_offer, false)) return;
  fesetmode(&pool.mode);
  if (pool.task(worker - pool.workers, &pool.group, pool.closure)) pool.has_failed = true;
  if (--pool.unfinished == kCallerSleeps) sem_post(&pool.finished);
}

// From the last, whose worker is the last to hear of it.
static void take_the_rest(void) {
  for (int index = pool.tasks - 1; index > 0 && pool.unfinished; --index) take(&pool.workers[index]);
}

static bool polls_for_offer(Worker* worker) {
  for (int64_t end = now() + kPolling; !worker->has_offer; sched_yield()) {
    if (now() > end) return false;
  }
  return true;
}

// False if the worker is to end.
static bool sleeps_until_roused(Worker* worker) {
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_sec += (end.tv_nsec + kSleeping) / kSecond;
  end.tv_nsec = (end.tv_nsec + kSleeping) % kSecond;
  int asleep = worker->state = kAsleep;
  if (!worker->has_offer && sem_timedwait(&worker->alarm, &end) &&
      atomic_compare_exchange_strong(&worker->state, &asleep, kAbsent)) {
    return false;
  }
  worker->state = kAwake;
  return true;
}

static void* work(void* worker) {
  do {
    while (polls_for_offer(worker)) {
      take(worker);
      take_the_rest();
    }
  } while (sleeps_until_roused(worker));
  return NULL;
}

static void rouse(Worker* worker) {
  if (worker->state == kAwake) return;
  int state = atomic_exchange(&worker->state, kAwake);
  if (state == kAsleep) sem_post(&worker->alarm);
  if (state != kAbsent) return;
  pthread_t thread;
  sem_init(&worker->alarm, 0, 0);
  if (pthread_create(&thread, NULL, work, worker)) {
    worker->state = kAbsent;
  } else {
    pthread_detach(thread);
  }
}

// It never yields: on a busy machine that would give its core away for a whole time slice.
static void await_tasks(int64_t patience) {
  for (int64_t end = now() + patience; now() < end;) {
    if (!pool.unfinished) return;
  }
  sem_init(&pool.finished, 0, 0);
  if (atomic_fetch_or(&pool.unfinished, kCallerSleeps)) {
    while (sem_wait(&pool.finished)) continue;  // a signal came
  }
}

int sdtvm_pool_launch(sdtvm_task task, void* closure, int ignored) {
  (void)ignored;
  if (pool.owner != pthread_self()) return task(0, &(sdtvm_task_group){NULL, 1}, closure);
  int tasks = pool.group.tasks;
  int64_t start = now();
  pool.task = task;
  pool.closure = closure;
  fegetmode(&pool.mode);
  pool.tasks = tasks;
  pool.unfinished = tasks - 1;
  for (int index = 1; index < tasks; ++index) {
    atomic_store_explicit(&pool.workers[index].has_offer, true, memory_order_release);
  }
  atomic_thread_fence(memory_order_seq_cst);  // or a worker could fall asleep unseen, with its offer unseen
  int roused = start - pool.last_end < kPolling ? tasks : least(tasks, pool.wakings);
  for (int index = 1; index < roused; ++index) rouse(&pool.workers[index]);

  int status = task(0, &pool.group, closure);
  take_the_rest();
  await_tasks(kLeastPatience + now() - start);
  pool.last_end = now();
  return atomic_exchange(&pool.has_failed, false) ? -1 : status;
}

int sdtvm_pool_run(const sdtvm_job* job, const void* arguments) {
  int64_t result[2] = {0};
  int tasks = least(least(job->threads, SDTVM_MAX_THREADS), job->traffic / kLeastTask);
  pthread_t nobody = kFree;
  if (tasks < 2 || job->traffic < kLeastShared ||
      !atomic_compare_exchange_strong(&pool.owner, &nobody, pthread_self())) {
    return job->function(job->self, arguments, job->count, result);
  }
  // Most loops have a step for each thread. Every task then gets as many, and none is left without.
  pool.group.tasks = ceil_div(job->threads, ceil_div(job->threads, tasks));
  pool.wakings = least(tasks, job->traffic / kPerWaking);
  int status = job->function(job->self, arguments, job->count, result);
  pool.owner = kFree;
  return status;
}

void sdtvm_pool_close(void) { pool.owner = kClosed; }

// TVM's JIT gives out only packed functions. This one writes the others' addresses where its argument points.
int __tvm_ffi_pool_functions(void* self, void (***argument)(void), int32_t count, void* result) {
  (void)self, (void)count, (void)result;
  void (**table)(void) = argument[1];
  table[0] = (void (*)(void))sdtvm_pool_run;
  table[1] = (void (*)(void))sdtvm_pool_launch;
  table[2] = sdtvm_pool_close;
  return 0;
}
