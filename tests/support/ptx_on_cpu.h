// Stand-ins for the instructions in sdtvm/codegen/tensor_core/ptx.py, after the layouts in NVIDIA's PTX ISA.
// A warp is 8 groups of 4 lanes, and the layouts speak of a lane's group and its place in the group.

namespace ptx {

// What the hardware would stop a kernel for, or leaves undefined. The launch reports the first.
static const char* fault;
static bool require(bool holds, const char* otherwise) {
  if (!holds && !fault) fault = otherwise;
  return holds;
}

static bool is_shared(const void* address, int size) {
  long offset = (const char*)address - (const char*)dynamic_shared;
  return require(offset >= 0 && offset + size <= dynamic_bytes, "an address lies outside shared memory") &&
         require(offset % size == 0, "an address in shared memory is misaligned");
}

struct Copy { void* to; const void* from; int size, group; };
struct Copies { Copy* flying; int count, groups; };
static Copies copies[fibers::MAX_THREADS];

// A real copy may land at any time from its start to its wait. So the old bytes go at once, and the new
// ones come as late as they may: a missing wait, or a missing barrier on either side, then reads NaN.
static void start_copy(void* to, const void* from, int size, bool is_real) {
  if (!is_shared(to, size) || !require((uintptr_t)from % size == 0, "a copy's source is misaligned")) return;
  memset(to, 0xFF, size);
  Copies& own = copies[fibers::current];
  own.flying = (Copy*)realloc(own.flying, (own.count + 1) * sizeof(Copy));
  own.flying[own.count++] = {to, is_real ? from : nullptr, size, own.groups};
}

static void land_copies(Copies& own, int groups) {
  Copy* next = own.flying;
  for (; own.count && next->group < groups; ++next, --own.count)
    next->from ? memcpy(next->to, next->from, next->size) : memset(next->to, 0, next->size);
  memmove(own.flying, next, own.count * sizeof(Copy));
}

static void await_copies(int pending) {
  land_copies(copies[fibers::current], copies[fibers::current].groups - pending);
}

static void end_thread() {
  require(!swap_in(&copies[fibers::current].count, 0), "a thread ended with a copy in flight");
}

struct Operands { unsigned a[4], b[4], metadata; };

static float f16(unsigned word, int half) { return __builtin_bit_cast(_Float16, uint16_t(word >> 16 * half)); }
static float bf16(unsigned word, int half) { return __int_as_float(word >> 16 * half << 16); }
static float tf32(unsigned word) { return __int_as_float(word & ~0x1FFFu); }

// Adds `dot(warp, row, column)` to each of the lane's four elements of the 16x8 result.
template <class Dot> static void accumulate(float* d, Operands own, Dot dot) {
  exchange(own, [&](const Operands* warp, int lane) {
    for (int i = 0; i < 4; ++i) d[i] += dot(warp, lane / 4 + 8 * (i / 2), 2 * (lane % 4) + i % 2);
    return 0;
  });
}

template <float element(unsigned, int)> static float b_of_halves(const Operands* warp, int k, int column) {
  return element(warp[4 * column + k % 8 / 2].b[k / 8], k % 2);
}

template <float element(unsigned, int)> static void m16n8k16(float* d, const unsigned* a, const unsigned* b) {
  accumulate(d, {{a[0], a[1], a[2], a[3]}, {b[0], b[1]}}, [](const Operands* warp, int row, int column) {
    float sum = 0;
    for (int k = 0; k < 16; ++k) {
      unsigned pair = warp[4 * (row % 8) + k % 8 / 2].a[row / 8 + 2 * (k / 8)];
      sum += element(pair, k % 2) * b_of_halves<element>(warp, k, column);
    }
    return sum;
  });
}

static void m16n8k8(float* d, const unsigned* a, const unsigned* b) {
  accumulate(d, {{a[0], a[1], a[2], a[3]}, {b[0], b[1]}}, [](const Operands* warp, int row, int column) {
    float sum = 0;
    for (int k = 0; k < 8; ++k)
      sum += tf32(warp[4 * (row % 8) + k % 4].a[row / 8 + 2 * (k / 4)]) * tf32(warp[4 * column + k % 4].b[k / 4]);
    return sum;
  });
}

// With selector 0, a group's first lane describes columns 0 to 15 and its second 16 to 31: the group's
// upper row in the low 16 bits, and the row 8 below in the high ones.
template <class Visit> static void each_term(const Operands* warp, int row, Visit visit) {
  const Operands* group = warp + 4 * (row % 8);
  for (int chunk = 0; chunk < 8; ++chunk) {
    unsigned pair = group[chunk % 4].a[row / 8 + 2 * (chunk / 4)];
    unsigned nibble = group[chunk / 4].metadata >> (16 * (row / 8) + 4 * (chunk % 4)) & 15;
    require((nibble & 3) < nibble >> 2, "the two indices of a chunk of four do not ascend");
    visit(2 * chunk, pair & 0xFFFF, 4 * chunk + (nibble & 3));
    visit(2 * chunk + 1, pair >> 16, 4 * chunk + (nibble >> 2));
  }
}

template <float element(unsigned, int)>
static void sparse_m16n8k32(float* d, const unsigned* a, const unsigned* b, unsigned metadata) {
  Operands own = {{a[0], a[1], a[2], a[3]}, {b[0], b[1], b[2], b[3]}, metadata};
  accumulate(d, own, [](const Operands* warp, int row, int column) {
    float sum = 0;
    each_term(warp, row, [&](int, unsigned bits, int k) {
      sum += element(bits, 0) * b_of_halves<element>(warp, k, column);
    });
    return sum;
  });
}

}  // namespace ptx

#undef END_THREAD
#define END_THREAD ptx::end_thread()
extern "C" const char* take_fault() { return swap_in<const char*>(&ptx::fault, nullptr); }

#define COPY_ASYNC(cache, size)                                                       \
  static void copy_async_##cache##_##size(void* to, const void* from, bool is_real) { \
    ptx::start_copy(to, from, size, is_real);                                         \
  }
COPY_ASYNC(ca, 4) COPY_ASYNC(ca, 8) COPY_ASYNC(ca, 16) COPY_ASYNC(cg, 16)

template <class Word> static void copy_at_once(void* to, const void* from, bool is_real) {
  if (ptx::is_shared(to, sizeof(Word))) *(Word*)to = is_real ? *(const Word*)from : 0;
}
static constexpr auto copy_1 = copy_at_once<uint8_t>, copy_2 = copy_at_once<uint16_t>;

static void load_bytes(unsigned* d, const void* from, int count) {
  d[0] = d[1] = 0;
  memcpy(d, from, max(min(count, 8), 0));
}

static void load_eight(unsigned* d, const void* from, int count) {
  ptx::require(count <= 0 || (uintptr_t)from % 8 == 0, "a load is misaligned");
  load_bytes(d, from, count > 0 ? 8 : 0);
}

static void commit_copies() { ++ptx::copies[fibers::current].groups; }

#define AWAIT_COPIES(pending) static void await_copies_##pending() { ptx::await_copies(pending); }
AWAIT_COPIES(0) AWAIT_COPIES(1) AWAIT_COPIES(2) AWAIT_COPIES(3) AWAIT_COPIES(4) AWAIT_COPIES(5) AWAIT_COPIES(6)

static void* opaque(void* shared) { return shared; }

template <int count> static void load_transposed(unsigned* d, const void* row) {
  struct Row { uint16_t elements[8]; unsigned banks; } own = {{}, 1u << (uintptr_t)row / 16 % 8};
  if (ptx::is_shared(row, 16)) memcpy(own.elements, row, 16);
  exchange(own, [&](const Row* rows, int lane) {
    for (int matrix = 0; matrix < count; ++matrix) {
      const Row* pair = rows + 8 * matrix + 2 * (lane % 4);
      d[matrix] = pair[0].elements[lane / 4] | unsigned(pair[1].elements[lane / 4]) << 16;
    }
    unsigned banks = 0;
    for (int other = 0; other < 8; ++other) banks |= rows[lane / 8 * 8 + other].banks;
    ptx::require(banks == 0xFF, "two rows of a matrix lie in the same banks");  // only slow, but never meant
    return 0;
  });
}

static constexpr auto load_transposed_2 = load_transposed<2>, load_transposed_4 = load_transposed<4>;

static unsigned transpose_bytes(unsigned word) {
  return word & 0xFF0000FF | word >> 8 & 0xFF00 | word << 8 & 0xFF0000;
}

static unsigned widen_low(unsigned word) { return from_fp8_pair(word); }
static unsigned widen_high(unsigned word) { return from_fp8_pair(word >> 16); }

// To the nearest, and ties to even, as from sm_90 on.
static unsigned round_to_tf32(unsigned bits) {
  return isnan(__int_as_float(bits)) ? 0x7FFFE000 : (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFu;
}

static constexpr auto mma_f16 = ptx::m16n8k16<ptx::f16>, mma_bf16 = ptx::m16n8k16<ptx::bf16>;
static constexpr auto mma_tf32 = ptx::m16n8k8;
static constexpr auto sparse_mma_f16 = ptx::sparse_m16n8k32<ptx::f16>;
static constexpr auto sparse_mma_bf16 = ptx::sparse_m16n8k32<ptx::bf16>;
