# Model-written intrinsic, proposed by Claude.
#
# Rows hold about 5 entries, so the best kernel is limited by per-row overhead, mispredicted loop exits, a
# padding test per entry and scalar arithmetic, not by bandwidth. An AVX2 intrinsic handles a window of some
# thousand rows, sorted by length into slices of 8. Runs of equally long slices use unrolled code with no
# masks or row pointers, and only the few mixed or long slices are masked. Columns are 16-bit offsets (32-bit
# where a window needs it). Totals go to a small stack buffer and are permuted back, so Y is written with
# contiguous vector stores. Windows have equal work. The variants try the window size and three ways to
# gather.

from dataclasses import dataclass

import numpy as np
from tvm import tirx

from sdtvm.strategy import Direct, Format, Intrinsic, Part, Plan, Refusal, Settings, Tiling, emit

LONG = 64

SOURCE = """
#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#define SR_TARGET __attribute__((target("avx2,fma")))
#define SR_INLINE static inline __attribute__((always_inline)) SR_TARGET

SR_INLINE __m256 sr_gather16(const float* x, const uint16_t* c) {
#if SR_MODE == 0
  return _mm256_setr_ps(x[c[0]], x[c[1]], x[c[2]], x[c[3]], x[c[4]], x[c[5]], x[c[6]], x[c[7]]);
#elif SR_MODE == 1
  uint32_t p, q, r, s;
  __builtin_memcpy(&p, c, 4);
  __builtin_memcpy(&q, c + 2, 4);
  __builtin_memcpy(&r, c + 4, 4);
  __builtin_memcpy(&s, c + 6, 4);
  return _mm256_setr_ps(x[p & 65535u], x[p >> 16], x[q & 65535u], x[q >> 16],
                        x[r & 65535u], x[r >> 16], x[s & 65535u], x[s >> 16]);
#else
  return _mm256_i32gather_ps(x, _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)c)), 4);
#endif
}

SR_INLINE __m256 sr_gather32(const float* x, const int32_t* c) {
  return _mm256_setr_ps(x[c[0]], x[c[1]], x[c[2]], x[c[3]], x[c[4]], x[c[5]], x[c[6]], x[c[7]]);
}

SR_INLINE __m256 sr_lengths_above(const uint16_t* lengths, int j) {
  __m256i l = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)lengths));
  return _mm256_castsi256_ps(_mm256_cmpgt_epi32(l, _mm256_set1_epi32(j)));
}

#define SR_STEP(j) if (n > j) a = _mm256_fmadd_ps(_mm256_loadu_ps(v + 8 * j), sr_gather16(x, c + 8 * j), a);

SR_INLINE void sr_uniform(const int n, int count, const float* x, const uint16_t* c, const float* v, float* t) {
  float* end = t + 8 * (size_t)count;
#pragma GCC unroll 1
  for (; t != end; t += 8, c += 8 * n, v += 8 * n) {
    __m256 a = _mm256_setzero_ps();
    SR_STEP(0) SR_STEP(1) SR_STEP(2) SR_STEP(3) SR_STEP(4) SR_STEP(5) SR_STEP(6) SR_STEP(7)
    _mm256_storeu_ps(t, a);
  }
}

#define SR_CASE(n) case n: sr_uniform(n, count, x, c, v, t); break;

SR_TARGET void slice_runs(int32_t block, const int32_t* heads, const int32_t* runs, const uint16_t* lengths,
                          const uint16_t* places, const uint16_t* columns, const int32_t* wide,
                          const int32_t* longs, const float* values, const float* X, float* Y,
                          float alpha, float beta) {
  float totals[SR_ROWS] __attribute__((aligned(64)));
  const int32_t* h = heads + 8 * (size_t)block;
  const int first = h[0], rows = h[8] - h[0];
  const float* v = values + h[2];
  const uint16_t* c = columns + h[2];
  const float* x = X + h[3];
  const int is_wide = h[4] >= 0;
  const int32_t* w = wide + (is_wide ? h[4] : 0);
  const uint16_t* len = lengths + first;
  float* t = totals;

  for (int r = h[1]; r < h[9]; ++r) {
    const int32_t* run = runs + 3 * (size_t)r;
    const int count = run[0], lo = run[1], hi = run[2];
    if (is_wide) {
      for (int s = 0; s < count; ++s) {
        __m256 a = _mm256_setzero_ps();
        for (int j = 0; j < hi; ++j, v += 8, w += 8) {
          __m256 g = _mm256_and_ps(sr_gather32(X, w), sr_lengths_above(len + 8 * s, j));
          a = _mm256_fmadd_ps(_mm256_loadu_ps(v), g, a);
        }
        _mm256_storeu_ps(t + 8 * s, a);
      }
    } else if (lo == hi && hi <= 8) {
      switch (hi) {
        SR_CASE(0) SR_CASE(1) SR_CASE(2) SR_CASE(3) SR_CASE(4) SR_CASE(5) SR_CASE(6) SR_CASE(7) SR_CASE(8)
      }
      c += (size_t)count * hi * 8;
      v += (size_t)count * hi * 8;
    } else {
      for (int s = 0; s < count; ++s) {
        __m256 a = _mm256_setzero_ps();
#pragma GCC unroll 1
        for (int j = 0; j < hi; ++j, v += 8, c += 8) {
          __m256 g = _mm256_and_ps(sr_gather16(x, c), sr_lengths_above(len + 8 * s, j));
          a = _mm256_fmadd_ps(_mm256_loadu_ps(v), g, a);
        }
        _mm256_storeu_ps(t + 8 * s, a);
      }
    }
    t += 8 * count;
    len += 8 * count;
  }

  for (int r = h[5]; r < h[13]; ++r) {
    const int32_t* row = longs + 4 * (size_t)r;
    const float* lv = values + row[1];
    const int32_t* lc = wide + row[2];
    double sum = 0.0;
    for (int j = 0; j < row[3]; ++j) sum += (double)lv[j] * (double)X[lc[j]];
    totals[row[0]] = (float)sum;
  }

  const uint16_t* p = places + first;
  float* y = Y + first;
  const __m256 va = _mm256_set1_ps(alpha), vb = _mm256_set1_ps(beta);
  ptrdiff_t i = 0;
  if (beta == 0.0f) {
    for (; i + 8 <= rows; i += 8) _mm256_storeu_ps(y + i, _mm256_mul_ps(va, sr_gather16(totals, p + i)));
    for (; i < rows; ++i) y[i] = alpha * totals[p[i]];
  } else {
    for (; i + 8 <= rows; i += 8) {
      __m256 old = _mm256_mul_ps(vb, _mm256_loadu_ps(y + i));
      _mm256_storeu_ps(y + i, _mm256_add_ps(_mm256_mul_ps(va, sr_gather16(totals, p + i)), old));
    }
    for (; i < rows; ++i) y[i] = alpha * totals[p[i]] + beta * y[i];
  }
}
"""


def offsets(counts):
    out = np.zeros(len(counts) + 1, np.int64)
    out[1:] = np.cumsum(counts, dtype=np.int64)
    return out


def spare(array, dtype):
    # Flat, and never empty.
    return np.concatenate([np.asarray(array).ravel().astype(dtype), np.zeros(2, dtype)])


def arrange(pattern, window):
    # Windows of equal work, each of at most 8 * window / 3 + 40 rows, sorted by length.
    n = pattern.rows
    padded = -(-n // 8) * 8
    full = pattern.lengths.astype(np.int64)
    short = np.zeros(padded, np.int64)
    short[:n] = np.where(full > LONG, 0, full)
    weight = offsets(short[:n] + 3)
    total = int(weight[-1])
    count = 2 * max(1, -(-total // (16 * window)))
    cuts = np.searchsorted(weight, np.arange(count, dtype=np.int64) * total // count) // 16 * 16
    bounds = np.unique(np.append(cuts, n)).astype(np.int64)
    padded_bounds = bounds.copy()
    padded_bounds[-1] = padded
    block = np.repeat(np.arange(len(bounds) - 1, dtype=np.int64), np.diff(padded_bounds))
    order = np.argsort(block * (2 * LONG) + (LONG - short), kind="stable")
    slices = short[order].reshape(-1, 8)
    lines = offsets(slices[:, 0])
    starts = lines[padded_bounds // 8] * 8
    low, high = pattern.column_bounds
    low = np.minimum.reduceat(low, bounds[:-1]).astype(np.int64)
    high = np.maximum.reduceat(high, bounds[:-1]).astype(np.int64)
    base = np.minimum(low, high)
    is_wide = high - base > 65535
    return full, short, bounds, padded_bounds, block, order, slices, lines, starts, base, is_wide


@dataclass(frozen=True)
class SliceRuns(Format):
    name = "sliceruns"
    window: int = 2048

    def nbytes(self, pattern, rows, itemsize):
        if len(rows) != pattern.rows:
            raise Refusal("slice runs must hold all rows")
        if pattern.rows == 0:
            return 0
        full, short, bounds, _, _, _, slices, _, starts, _, is_wide = arrange(pattern, self.window)
        sliced = int(starts[-1])
        long_lengths = full[full > LONG]
        in_long = int(long_lengths.sum())
        self.require_addressable("positions", sliced + in_long + 16)
        in_wide = int(np.diff(starts)[is_wide].sum())
        run_count = min(len(slices), (len(bounds) - 1) * (2 * LONG + 2))
        return (
            sliced * (6 + itemsize)
            + in_long * (8 + itemsize)
            + 4 * in_wide
            + 4 * len(short)
            + 12 * run_count
            + 32 * len(bounds)
            + 16 * len(long_lengths)
            + 44
        )

    def pack(self, pattern, rows):
        n = pattern.rows
        if n == 0:
            arrays = {name: np.zeros(2, np.int32) for name in ("heads", "runs", "wide", "longs")}
            arrays.update({name: np.zeros(2, np.uint16) for name in ("lengths", "places", "columns")})
            return Part(arrays, np.zeros(0, np.int32), np.zeros(0, np.int64))
        full, short, bounds, padded_bounds, block, order, slices, lines, starts, base, is_wide = arrange(
            pattern, self.window
        )
        padded = len(short)
        slot = np.empty(padded, np.int64)
        slot[order] = np.arange(padded)
        places = slot - bounds[block]

        row = np.repeat(np.arange(padded, dtype=np.int64), short)
        step = np.arange(len(row), dtype=np.int64) - offsets(short)[row]
        position = (lines[slot[row] >> 3] + step) * 8 + (slot[row] & 7)
        entry = pattern.indptr[row].astype(np.int64) + step
        sliced = int(starts[-1])
        entries = np.full(sliced, -1, np.int32)
        entries[position] = entry
        sizes = np.diff(starts)
        bases = np.repeat(base, sizes)
        absolute = bases.copy()
        absolute[position] = pattern.indices[entry]
        columns = (absolute - bases) & 65535
        wide = absolute[np.repeat(is_wide, sizes)]
        wide_starts = offsets(np.where(is_wide, sizes, 0))

        long_rows = np.flatnonzero(full > LONG)
        long_lengths = full[long_rows]
        long_starts = offsets(long_lengths)
        long_entries = np.arange(int(long_starts[-1]), dtype=np.int64) + np.repeat(
            pattern.indptr[long_rows].astype(np.int64) - long_starts[:-1], long_lengths
        )
        longs = np.stack(
            [places[long_rows], sliced + long_starts[:-1], len(wide) + long_starts[:-1], long_lengths], axis=1
        )
        wide = np.concatenate([wide, pattern.indices[long_entries].astype(np.int64)])
        entries = np.concatenate([entries, long_entries.astype(np.int32)])

        hi, lo, owner = slices[:, 0], slices[:, 7], block[::8]
        is_new = np.ones(len(hi), bool)
        is_new[1:] = (hi[1:] != hi[:-1]) | (lo[1:] != lo[:-1]) | (owner[1:] != owner[:-1])
        firsts = np.flatnonzero(is_new)
        runs = np.stack([np.diff(np.append(firsts, len(hi))), lo[firsts], hi[firsts]], axis=1)

        first_long = np.searchsorted(long_rows, bounds)
        heads = np.zeros((len(bounds), 8), np.int64)
        heads[:, 0] = bounds
        heads[:, 1] = np.searchsorted(firsts, padded_bounds // 8)
        heads[:, 2] = starts
        heads[:-1, 3] = base
        heads[:-1, 4] = np.where(is_wide, wide_starts[:-1], -1)
        heads[:, 5] = first_long

        work = sizes + 3 * np.diff(bounds) + 3 * np.diff(long_starts[first_long])
        arrays = {
            "heads": spare(heads, np.int32),
            "runs": spare(runs, np.int32),
            "lengths": spare(slices, np.uint16),
            "places": spare(places, np.uint16),
            "columns": spare(columns, np.uint16),
            "wide": spare(wide, np.int32),
            "longs": spare(longs, np.int32),
        }
        return Part(arrays, entries, work)


class Proposed(Direct):
    def plans(self, task):
        if task.target.is_gpu:
            raise Refusal("slice runs need a CPU")
        known = (
            "znver",
            "haswell",
            "broadwell",
            "skylake",
            "cascadelake",
            "icelake",
            "sapphirerapids",
            "alderlake",
        )
        if not task.limits.arch.startswith(known):
            raise Refusal("slice runs need AVX2 and FMA")
        if np.dtype(task.dtype) != np.float32 or task.k != 1 or getattr(task.operator, "name", "") == "spmm":
            raise Refusal("slice runs need a float32 SpMV")
        if not task.is_sum_product or task.epilogue is not None:
            raise Refusal("slice runs need the plain product, with no epilogue")
        variants = ((2048, 0), (2048, 1), (1024, 0), (4096, 1), (2048, 2), (512, 1))
        return [
            Plan(self.name, Settings(window=window, gather=gather), Tiling(32)) for window, gather in variants
        ]

    def require_fit(self, task, plan):
        if plan.reorder:
            raise Refusal("slice runs store Y in its own order")
        super().require_fit(task, plan)

    def formats(self, plan):
        return [SliceRuns(plan.schedule.slots, plan.representation.window)]

    def write_block(self, frame, plan, target):
        settings = plan.representation
        lines = [
            "#define SR_MODE %d" % settings.gather,
            "#define SR_ROWS %d" % (3 * settings.window + 64),
            SOURCE,
        ]
        kernel = Intrinsic("slice_runs", chr(10).join(lines))
        emit.do(
            kernel(
                "void",
                frame.block,
                frame.array("heads"),
                frame.array("runs"),
                frame.array("lengths", "uint16"),
                frame.array("places", "uint16"),
                frame.array("columns", "uint16"),
                frame.array("wide"),
                frame.array("longs"),
                frame.values,
                tirx.address_of(frame.X[0, 0]),
                tirx.address_of(frame.Y[0, 0]),
                frame.alpha,
                frame.beta,
            )
        )


Proposed.name = "avx2_sorted_slice_runs_65a89924"
Proposed.is_model_written = True
