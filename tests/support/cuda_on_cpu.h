// Enough of CUDA to run a generated kernel on the CPU: one fiber a thread, one block at a time.
// A fiber runs until it must wait, so a missing barrier shows as a wrong answer in one of the two orders.
#include <math.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ static inline
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __shared__ static
#define alignas(bytes) __attribute__((aligned(bytes)))

#define VECTORS(T, name)                                                              \
  struct alignas(2 * sizeof(T)) __attribute__((may_alias)) name##2 { T x, y; };       \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) __attribute__((may_alias)) name##4 { T x, y, z, w; }; \
  static inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  static inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(unsigned, uint)
VECTORS(unsigned short, ushort)
VECTORS(unsigned char, uchar)

template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a > b ? a : b; }
static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static inline float from_bfloat16(unsigned short bits) { return __int_as_float(unsigned(bits) << 16); }
static inline float from_fp8(unsigned char bits) {
  int exponent = bits >> 3 & 15, mantissa = bits & 7;
  float size = (bits & 127) == 127 ? NAN : exponent ? ldexpf(8 + mantissa, exponent - 10) : ldexpf(mantissa, -9);
  return bits >> 7 ? -size : size;
}
static inline unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
static inline unsigned from_fp8_pair(unsigned short bits) {
  return to_float16(from_fp8(bits)) | unsigned(to_float16(from_fp8(bits >> 8))) << 16;
}
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx;

// Each block finds it full of NaN, and it ends at a guard page.
static void* dynamic_shared;
static int dynamic_bytes;
extern "C" void share(void* memory, int bytes) { dynamic_shared = memory, dynamic_bytes = bytes; }

// Blocks that wait for one another each run in a thread and a copy of the library of their own.
static int only_block = -1;
extern "C" void run_only(int block) { only_block = block; }
static void post(double* mailbox, double number, int round) {
  mailbox[0] = number;
  __atomic_store_n((long*)mailbox + 1, round, __ATOMIC_RELEASE);
}
static double peek(double* mailbox, int round, int* is_late) {
  if (__atomic_load_n((long*)mailbox + 1, __ATOMIC_ACQUIRE) != round) *is_late = 1, sched_yield();
  return mailbox[0];
}

namespace fibers {

const int MAX_THREADS = 1024, STACK_BYTES = 1 << 16;
struct Barrier { int waiting, generation; };

// ucontext only starts a fiber: swapcontext makes a system call, and these jumps make none.
typedef void* Place[5];
static Place scheduler, places[MAX_THREADS];
__attribute__((noipa)) static void jump(Place to) { __builtin_longjmp(to, 1); }
__attribute__((noipa)) static void hand_over(Place from, Place to) {
  if (!__builtin_setjmp(from)) jump(to);
}

static bool finished[MAX_THREADS];
static Barrier block_barrier, warp_barriers[MAX_THREADS / 32];
static int threads, current;
static long progress;
static void (*kernel)(void**);
static void** arguments;

static void wait_at(Barrier& barrier, int expected) {
  int generation = barrier.generation;
  ++progress;
  if (++barrier.waiting == expected) barrier = {0, generation + 1};
  // The last to arrive waits its turn too, so that threads always pass a barrier in the chosen order.
  do hand_over(places[current], scheduler);
  while (barrier.generation == generation);
  ++progress;
}

static void thread_main() {
  for (;;) {
    hand_over(places[current], scheduler);
    kernel(arguments);
    finished[current] = true;
    ++progress;
  }
}

__attribute__((noipa)) static void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&context, thread_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// False if some threads wait at a barrier that the others never reach.
static bool run_block(const unsigned* block, bool reversed) {
  static int started;
  for (; started < threads; ++started) current = started, start_fiber();
  block_barrier = {};
  memset(dynamic_shared, 0xFF, dynamic_bytes);
  memset(warp_barriers, 0, sizeof warp_barriers);
  memset(finished, 0, sizeof finished);
  for (int running = threads; running;) {
    long before = progress;
    for (int turn = 0; turn < threads; ++turn) {
      current = reversed ? threads - 1 - turn : turn;
      if (finished[current]) continue;
      threadIdx = {current % block[0], current / block[0], 0};
      hand_over(scheduler, places[current]);
      running -= finished[current];
    }
    if (progress == before) {
      started = 0;  // the stuck fibers are abandoned
      return false;
    }
  }
  return true;
}

template <class... Parameters> static void unpack(void (*function)(Parameters...), void** cells) {
  int next = 0;
  struct Call {
    Call(void (*function)(Parameters...), Parameters... values) { function(values...); }
  } call{function, *(Parameters*)cells[next++]...};  // braces evaluate from left to right
}

static bool run_grid(void (*entry)(void**), const unsigned* grid, const unsigned* block, void** cells, bool reversed) {
  kernel = entry, arguments = cells, threads = block[0] * block[1];
  long count = (long)grid[0] * grid[1] * grid[2];
  for (long turn = 0; turn < count; ++turn) {
    long b = reversed ? count - 1 - turn : turn;
    if (only_block >= 0 && b != only_block) continue;
    blockIdx = {unsigned(b % grid[0]), unsigned(b / grid[0] % grid[1]), unsigned(b / grid[0] / grid[1])};
    if (!run_block(block, reversed)) return false;
  }
  return true;
}

}  // namespace fibers

static void __syncthreads() { fibers::wait_at(fibers::block_barrier, fibers::threads); }
template <typename T> static T __ldcs(const T* from) { return *from; }
template <typename T> static void __stcs(T* to, T value) { *to = value; }

static bool __syncthreads_or(bool vote) {
  static bool any;
  any = false;
  __syncthreads();
  any |= vote;
  __syncthreads();
  bool result = any;
  __syncthreads();
  return result;
}

static void __syncwarp() { fibers::wait_at(fibers::warp_barriers[fibers::current / 32], 32); }

// Every thread of the warp offers a value, and `take` sees all 32 with the thread's own lane.
template <class T, class Take> static auto exchange(T value, Take take) {
  static T offered[fibers::MAX_THREADS];
  int thread = fibers::current;
  offered[thread] = value;
  __syncwarp();
  auto taken = take(offered + thread / 32 * 32, thread % 32);
  __syncwarp();
  return taken;
}

template <class T> static T __shfl_xor_sync(unsigned, T value, int distance, int) {
  return exchange(value, [=](T* warp, int lane) { return warp[lane ^ distance]; });
}
template <class T> static T __shfl_up_sync(unsigned, T value, int distance) {
  return exchange(value, [=](T* warp, int lane) { return warp[lane < distance ? lane : lane - distance]; });
}
template <class T> static T __shfl_sync(unsigned, T value, int from, int width) {
  return exchange(value, [=](T* warp, int lane) { return warp[lane / width * width + from % width]; });
}
static unsigned __ballot_sync(unsigned, bool vote) {
  return exchange(vote, [](bool* warp, int) {
    unsigned votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= unsigned(warp[lane]) << lane;
    return votes;
  });
}
static bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }

template <class T> static T swap_in(T* place, T value) {
  T old = *place;
  *place = value;
  return old;
}
template <class T> static T atomicAdd(T* place, T value) { return swap_in(place, *place + value); }
template <class T> static T atomicMax(T* place, T value) { return swap_in(place, max(*place, value)); }
template <class T> static T atomicOr(T* place, T bits) { return swap_in(place, *place | bits); }
template <class T> static T atomicCAS(T* place, T expected, T value) {
  return swap_in(place, *place == expected ? value : *place);
}

static unsigned atomicInc(unsigned* counter, unsigned limit) {
  unsigned old = *counter;
  *counter = old >= limit ? 0 : old + 1;
  return old;
}

#define END_THREAD
#define EXPORT_LAUNCH(symbol)                                                                          \
  extern "C" bool launch(const unsigned* grid, const unsigned* block, void** cells, bool reversed) {   \
    auto thread = [](void** c) { fibers::unpack(symbol, c); END_THREAD; };                             \
    return fibers::run_grid(thread, grid, block, cells, reversed);                                     \
  }
