// Stand-ins for the instructions in sdtvm/codegen/tensor_core/hopper.py, after NVIDIA's PTX ISA.

namespace hopper {

using ptx::require;

// Shared memory need not start at a multiple of 1024, here as on a GPU.
static char* origin() { return (char*)((uintptr_t)dynamic_shared & ~uintptr_t(1023)); }

struct Barrier { uint16_t expected, pending, phase, unset; };

static bool is_barrier(void* address) {
  return ptx::is_shared(address, 8) && require(!((Barrier*)address)->unset, "a barrier was not initialised");
}

static void arrive(void* address) {
  if (!is_barrier(address)) return;
  Barrier& barrier = *(Barrier*)address;
  if (!--barrier.pending) barrier.pending = barrier.expected, ++barrier.phase;
  ++fibers::progress;
}

// An arrival that follows a thread's copies. They land as late as they may: when someone waits for them.
struct Promise { void* barrier; int thread, groups; bool is_bulk; };
static Promise promises[8 * fibers::MAX_THREADS];
static int promised;

template <class Do> static void take_promises(void* barrier, Do act) {
  int kept = 0;
  for (int i = 0; i < promised; ++i)
    if (promises[i].barrier == barrier) act(promises[i]);
    else promises[kept++] = promises[i];
  promised = kept;
}

// The element of a row-major operand under the 128-byte swizzle, which works on the bits of the address.
static uint16_t element(uint64_t descriptor, int row, int column) {
  auto field = [=](int bit) { return unsigned(descriptor >> bit & 0x3FFF) << 4; };
  unsigned address = field(0) + row / 8 * field(32) + row % 8 * 128 + column / 64 * field(16) + column % 64 * 2;
  const char* place = origin() + (address ^ (address >> 7 & 7) << 4);
  return ptx::is_shared(place, 2) ? *(const uint16_t*)place : 0;
}

// What one thread's totals depend on: the terms of two rows of A, and two in every eight columns of X.
struct Operands { uint16_t a[2][16], x[32][32]; uint8_t column[2][16]; };
struct Product {
  float* totals;
  uint64_t a, x;  // a sparse product has its A in registers, and no descriptor of it
  int width, group;
  float (*value)(unsigned, int);
  Operands at_start;

  Operands read() const {
    int lane = fibers::current % 32, top = fibers::current / 32 % 4 * 16 + lane / 4;
    Operands own = at_start;
    for (int k = 0; k < (a ? 16 : 32); ++k) {
      for (int i = 0; a && i < 2; ++i) own.a[i][k] = element(a, top + 8 * i, k), own.column[i][k] = k;
      for (int i = 0; i < width / 4; ++i) own.x[i][k] = element(x, k, i / 2 * 8 + lane % 4 * 2 + i % 2);
    }
    return own;
  }
};

struct Thread { Product flying[8]; int count, groups; bool needs_fence; };
static Thread threads[fibers::MAX_THREADS];

// A real product reads its operands at any time from its start to its wait, so they must not change.
static void start(Product product) {
  Thread& own = threads[fibers::current];
  bool is_swizzled = (!product.a || product.a >> 46 == 1 << 16) && product.x >> 46 == 1 << 16;
  require(is_swizzled, "a descriptor names another swizzle than that of 128 bytes");
  require(!own.needs_fence, "a product follows a barrier with no proxy fence between them");
  if (!require(own.count < 8, "more than two steps' products are in flight")) return;
  product.group = own.groups, product.at_start = product.read();
  own.flying[own.count++] = product;
}

template <float value(unsigned, int), int width> static void start_product(float* d, uint64_t a, uint64_t x) {
  start({d, a, x, width, 0, value});
}

// A warp's values and metadata lie as for the sparse instruction in ptx_on_cpu.h.
template <float value(unsigned, int), int width>
static void start_sparse(float* d, const unsigned* a, uint64_t x, unsigned metadata) {
  Product product = {d, 0, x, width, 0, value};
  exchange(ptx::Operands{{a[0], a[1], a[2], a[3]}, {}, metadata}, [&](const ptx::Operands* warp, int lane) {
    for (int lower = 0; lower < 2; ++lower)
      ptx::each_term(warp, lane / 4 + 8 * lower, [&](int term, unsigned bits, int column) {
        product.at_start.a[lower][term] = bits, product.at_start.column[lower][term] = column;
      });
    return 0;
  });
  start(product);
}

static void finish(const Product& product) {
  Operands own = product.read();
  require(!memcmp(&own, &product.at_start, sizeof own), "an operand changed while a product was reading it");
  for (int term = 0; term < 16; ++term)
    for (int lower = 0; lower < 2; ++lower) {
      float a = product.value(own.a[lower][term], 0);
      for (int i = 0; i < product.width / 4; ++i)
        product.totals[i / 2 * 4 + 2 * lower + i % 2] += a * product.value(own.x[i][own.column[lower][term]], 0);
    }
}

static void await_products(int pending) {
  __syncwarp();
  Thread& own = threads[fibers::current];
  Product* next = own.flying;
  for (; own.count && next->group < own.groups - pending; ++next, --own.count) finish(*next);
  memmove(own.flying, next, own.count * sizeof(Product));
}

static void end_thread() {
  for (int i = 0; i < promised; ++i)  // a bulk copy needs nothing more of the thread that started it
    if (promises[i].is_bulk && promises[i].thread == fibers::current)
      ptx::land_copies(ptx::copies[fibers::current], promises[i].groups);
  require(!swap_in(&threads[fibers::current].count, 0), "a thread ended with a product in flight");
}

}  // namespace hopper

#undef END_THREAD
#define END_THREAD hopper::end_thread(), ptx::end_thread()

static unsigned shared_address(const void* shared) { return (const char*)shared - hopper::origin(); }

static void init_barrier(void* barrier, int arrivals) {
  hopper::take_promises(barrier, [](hopper::Promise) {});  // those of a launch that got stuck
  if (ptx::is_shared(barrier, 8)) *(hopper::Barrier*)barrier = {uint16_t(arrivals), uint16_t(arrivals)};
}

using hopper::arrive;

static void arrive_after_copies(void* barrier, bool is_bulk = false) {
  if (!hopper::is_barrier(barrier)) return;
  hopper::promises[hopper::promised++] = {barrier, fibers::current, ++ptx::copies[fibers::current].groups, is_bulk};
  ++fibers::progress;
}

static void copy_bulk(void* to, const void* from, int size, void* barrier) {
  for (int at = 0; at < size; at += 16) ptx::start_copy((char*)to + at, (const char*)from + at, 16, true);
  arrive_after_copies(barrier, true);
}

static void await_phase(void* barrier, int parity) {
  while (hopper::is_barrier(barrier) && ((hopper::Barrier*)barrier)->phase % 2 == parity) {
    fibers::hand_over(fibers::places[fibers::current], fibers::scheduler);
    hopper::take_promises(barrier, [](hopper::Promise promise) {
      ptx::land_copies(ptx::copies[promise.thread], promise.groups);
      arrive(promise.barrier);
    });
  }
  hopper::threads[fibers::current].needs_fence = true;
  ++fibers::progress;
}

static void fence_shared() { hopper::threads[fibers::current].needs_fence = false; }
static void fence_totals() { __syncwarp(); }
static void hold(float*) {}
static void commit_products() { ++hopper::threads[fibers::current].groups; }
static void await_products_0() { hopper::await_products(0); }
static void await_products_1() { hopper::await_products(1); }

#define START(kind, type, width) \
  static constexpr auto start_##kind##_##type##_##width = hopper::start_##kind<ptx::type, width>;
#define START_ANY_WIDTH(kind, type) START(kind, type, 32) START(kind, type, 64) START(kind, type, 128)
START_ANY_WIDTH(product, f16) START_ANY_WIDTH(product, bf16) START_ANY_WIDTH(sparse, f16) START_ANY_WIDTH(sparse, bf16)
