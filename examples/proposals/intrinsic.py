# Model-written intrinsic, proposed by Claude.
#
# The best kernel is scalar and bound by instructions and branches: rows have about 5 entries, and each pays
# for loop setup, a padding test per entry and a mispredicted exit. An AVX-512 intrinsic does a whole window
# of rows per call. Rows are sorted by length within the window and run 16 at a time, one a lane, in jagged
# lines with a mask each, so there is no padding and one branch per 16 entries. Columns are 16-bit offsets
# from the window's base, or 32-bit where the window spans too much. Totals go to a stack buffer and are put
# back in order there, so Y is written in contiguous vectors. The variants compare hardware gathers with
# scalar loads and inserts, which are often faster on Zen, and window sizes.

from dataclasses import dataclass

import numpy as np
from tvm import tirx

from sdtvm.strategy import Direct, Format, Intrinsic, Part, Plan, Refusal, Settings, Tiling, emit

ARCHS = (
    "znver4",
    "znver5",
    "znver6",
    "skylake-avx512",
    "cascadelake",
    "cooperlake",
    "icelake-client",
    "icelake-server",
    "tigerlake",
    "sapphirerapids",
    "emeraldrapids",
    "graniterapids",
    "x86-64-v4",
)

SOURCE = r"""
#include <immintrin.h>
#include <stdint.h>

#define JW_TARGET __attribute__((target("avx2,fma,popcnt,avx512f,avx512bw,avx512vl,avx512dq")))
#define JW_INLINE static inline __attribute__((always_inline)) JW_TARGET

JW_INLINE __m128 jw_four(const float* x, const uint16_t* c) {
#if JW_MODE == 2
    uint64_t w;
    __builtin_memcpy(&w, c, 8);
    uint32_t lo = (uint32_t)w, hi = (uint32_t)(w >> 32);
    uint64_t i0 = lo & 65535u, i1 = lo >> 16, i2 = hi & 65535u, i3 = w >> 48;
#else
    uint64_t i0 = c[0], i1 = c[1], i2 = c[2], i3 = c[3];
#endif
    __m128 r = _mm_load_ss(x + i0);
    r = _mm_insert_ps(r, _mm_load_ss(x + i1), 0x10);
    r = _mm_insert_ps(r, _mm_load_ss(x + i2), 0x20);
    r = _mm_insert_ps(r, _mm_load_ss(x + i3), 0x30);
    return r;
}

/* All 16 offsets are valid, whatever the mask. */
JW_INLINE __m512 jw_gather(const float* x, const uint16_t* c, __mmask16 k) {
#if JW_MODE == 0
    __m512i index = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)c));
    return _mm512_mask_i32gather_ps(_mm512_setzero_ps(), k, index, x, 4);
#else
    (void)k;
    __m256 a = _mm256_insertf128_ps(_mm256_castps128_ps256(jw_four(x, c)), jw_four(x, c + 4), 1);
    __m256 b = _mm256_insertf128_ps(_mm256_castps128_ps256(jw_four(x, c + 8)), jw_four(x, c + 12), 1);
    return _mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1);
#endif
}

JW_TARGET void jagged_window(const int32_t* heads, const int32_t* steps, const uint16_t* masks,
                             const uint16_t* narrow, const int32_t* wide, const uint16_t* places,
                             const float* values, const float* X, float* Y, float alpha, float beta,
                             int32_t block, int32_t column, int32_t width) {
    float totals[JW_WINDOW] __attribute__((aligned(64)));
    const int32_t* head = heads + (int64_t)block * 5;
    const float* v = values + head[0];
    const uint16_t* m = masks + head[1];
    const int32_t base = head[2], first = head[3], count = head[4];
    const int32_t slices = (count + 15) >> 4;
    const int64_t row0 = (int64_t)block * JW_WINDOW;
    steps += row0 >> 4;
    places += row0;

    if (__builtin_expect(width != 1, 0)) {
        int64_t p = 0;
        for (int32_t s = 0; s < slices; ++s) {
            float* t = totals + 16 * s;
            _mm512_store_ps(t, _mm512_setzero_ps());
            for (int32_t j = 0; j < steps[s]; ++j) {
                int n = __builtin_popcount(*m++);
                for (int l = 0; l < n; ++l, ++p) {
                    int64_t c = base >= 0 ? base + narrow[first + p] : wide[first + p];
                    t[l] += v[p] * X[c * width + column];
                }
            }
        }
        for (int32_t i = 0; i < count; ++i) {
            float* y = Y + (row0 + i) * width + column;
            float r = alpha * totals[places[i]];
            if (beta != 0.0f) r += beta * *y;
            *y = r;
        }
        return;
    }

    if (base >= 0) {
        const float* x = X + base;
        const uint16_t* c = narrow + first;
        for (int32_t s = 0; s < slices; ++s) {
            __m512 total = _mm512_setzero_ps();
            const uint16_t* end = m + steps[s];
#pragma GCC unroll 1
            for (; m != end; ++m) {
                uint32_t bits = *m;
                __mmask16 k = (__mmask16)bits;
#if JW_AHEAD
                __builtin_prefetch(v + JW_AHEAD, 0, 3);
                __builtin_prefetch(c + JW_AHEAD, 0, 3);
#endif
                __m512 g = jw_gather(x, c, k);
                total = _mm512_mask3_fmadd_ps(_mm512_maskz_loadu_ps(k, v), g, total, k);
                uint64_t n = (uint64_t)__builtin_popcount(bits);
                v += n;
                c += n;
            }
            _mm512_store_ps(totals + 16 * s, total);
        }
    } else {
        const int32_t* c = wide + first;
        for (int32_t s = 0; s < slices; ++s) {
            __m512 total = _mm512_setzero_ps();
            const uint16_t* end = m + steps[s];
#pragma GCC unroll 1
            for (; m != end; ++m) {
                uint32_t bits = *m;
                __mmask16 k = (__mmask16)bits;
                __m512i index = _mm512_loadu_si512((const void*)c);
                __m512 g = _mm512_mask_i32gather_ps(_mm512_setzero_ps(), k, index, X, 4);
                total = _mm512_mask3_fmadd_ps(_mm512_maskz_loadu_ps(k, v), g, total, k);
                uint64_t n = (uint64_t)__builtin_popcount(bits);
                v += n;
                c += n;
            }
            _mm512_store_ps(totals + 16 * s, total);
        }
    }

    float* y = Y + row0;
    const __m512 va = _mm512_set1_ps(alpha), vb = _mm512_set1_ps(beta);
    int64_t i = 0;
    if (beta == 0.0f) {
        for (; i + 16 <= count; i += 16)
            _mm512_storeu_ps(y + i, _mm512_mul_ps(va, jw_gather(totals, places + i, (__mmask16)0xFFFF)));
    }
    for (; i < count; i += 16) {
        __mmask16 k = (__mmask16)(count - i >= 16 ? 0xFFFFu : (1u << (count - i)) - 1u);
        __m512 r = _mm512_mul_ps(va, jw_gather(totals, places + i, k));
        if (beta != 0.0f) r = _mm512_fmadd_ps(vb, _mm512_maskz_loadu_ps(k, y + i), r);
        _mm512_mask_storeu_ps(y + i, k, r);
    }
}
"""


def starts_of(counts):
    out = np.zeros(len(counts) + 1, np.int64)
    out[1:] = np.cumsum(counts, dtype=np.int64)
    return out


@dataclass(frozen=True)
class Jagged(Format):
    # Windows of rows sorted by length, in slices of 16. A line holds only its live lanes.
    name = "jagged"
    window: int = 1024

    def _survey(self, pattern, rows):
        n = len(rows)
        if n != pattern.rows or not np.array_equal(rows, np.arange(n)):
            raise Refusal(f"jagged needs all {pattern.rows} rows in their order, got {n}")
        lengths = pattern.lengths.astype(np.int64)
        order = np.lexsort((-lengths, np.arange(n) // self.window))
        firsts = np.arange(0, n, self.window, dtype=np.int64)
        ends = np.minimum(firsts + self.window, n)
        row_starts = starts_of(lengths)
        begins = row_starts[firsts]
        counts = row_starts[ends] - begins
        low = np.zeros(len(firsts), np.int64)
        high = np.zeros(len(firsts), np.int64)
        used = counts > 0
        if used.any():
            low[used] = np.minimum.reduceat(pattern.indices, begins[used])
            high[used] = np.maximum.reduceat(pattern.indices, begins[used])
        return order, lengths[order], firsts, ends, begins, counts, low, high - low > 65535

    def nbytes(self, pattern, rows, itemsize):
        order, lengths, firsts, ends, begins, counts, low, is_wide = self._survey(pattern, rows)
        nnz = int(counts.sum())
        self.require_addressable("positions", nnz + 16 * len(firsts) + 16)
        steps = lengths[::16]
        return (
            nnz * (itemsize + 6)
            + 2 * int(counts[is_wide].sum())
            + 2 * int(steps.sum())
            + 36 * len(steps)
            + 52 * len(firsts)
            + 68
        )

    def pack(self, pattern, rows):
        order, lengths, firsts, ends, begins, counts, low, is_wide = self._survey(pattern, rows)
        n, nnz = len(rows), int(counts.sum())
        steps = lengths[::16]
        line_starts = starts_of(steps)
        place = np.repeat(np.arange(n, dtype=np.int64), lengths)
        step = np.arange(nnz, dtype=np.int64) - starts_of(lengths)[place]
        line = line_starts[place >> 4] + step
        live = np.bincount(line, minlength=int(line_starts[-1]) + 1).astype(np.int64)
        entries = np.zeros(nnz, np.int32)
        entries[starts_of(live)[line] + (place & 15)] = pattern.indptr[order[place]] + step
        columns = pattern.indices[entries].astype(np.int64)

        owner = np.repeat(np.arange(len(firsts), dtype=np.int64), counts)
        within = np.arange(nnz, dtype=np.int64) - begins[owner]
        narrow_starts = starts_of(np.where(is_wide, 0, counts + 16))
        wide_starts = starts_of(np.where(is_wide, counts, 0))
        far = is_wide[owner]
        near = ~far
        narrow = np.zeros(int(narrow_starts[-1]) + 1, np.uint16)
        narrow[(narrow_starts[owner] + within)[near]] = (columns - low[owner])[near].astype(np.uint16)
        wide = np.zeros(int(wide_starts[-1]) + 16, np.int32)
        wide[: int(wide_starts[-1])] = columns[far]

        places = np.zeros(16 * len(steps), np.uint16)
        places[order] = (np.arange(n) % self.window).astype(np.uint16)
        first_lines = line_starts[firsts // 16]
        heads = np.stack(
            [
                begins,
                first_lines,
                np.where(is_wide, -1, low),
                np.where(is_wide, wide_starts[:-1], narrow_starts[:-1]),
                ends - firsts,
            ],
            axis=1,
        )
        work = 16 * (line_starts[(ends + 15) // 16] - first_lines) + (ends - firsts) + 16
        arrays = {
            "heads": heads.astype(np.int32).ravel(),
            "steps": steps.astype(np.int32),
            "masks": (np.left_shift(np.int64(1), live) - 1).astype(np.uint16),
            "narrow": narrow,
            "wide": wide,
            "places": places,
        }
        return Part(arrays, entries, work)


class Proposed(Direct):
    def plans(self, task):
        if task.target.is_gpu or task.limits.arch not in ARCHS:
            raise Refusal("needs a CPU with AVX-512")
        if task.dtype != np.float32 or task.k != 1 or not task.is_sum_product or task.epilogue is not None:
            raise Refusal("needs the plain float32 product with 1 column and no epilogue")
        variants = ((1, 1024, 0), (2, 1024, 0), (0, 1024, 0), (1, 1024, 256), (2, 2048, 256), (0, 2048, 256))
        return [
            Plan(self.name, Settings(mode=mode, window=window, ahead=ahead), Tiling(32))
            for mode, window, ahead in variants
        ]

    def require_fit(self, task, plan):
        if plan.reorder:
            raise Refusal("the intrinsic stores rows in their own order")
        super().require_fit(task, plan)

    def formats(self, plan):
        return [Jagged(plan.schedule.slots, plan.representation["window"])]

    def write_block(self, frame, plan, target):
        chosen = plan.representation
        defines = "#define JW_MODE %d\n#define JW_WINDOW %d\n#define JW_AHEAD %d\n" % (
            chosen["mode"],
            chosen["window"],
            chosen["ahead"],
        )
        kernel = Intrinsic("jagged_window", defines + SOURCE)
        emit.do(
            kernel(
                "void",
                frame.array("heads"),
                frame.array("steps"),
                frame.array("masks", "uint16"),
                frame.array("narrow", "uint16"),
                frame.array("wide"),
                frame.array("places", "uint16"),
                frame.values,
                tirx.address_of(frame.X[0, 0]),
                tirx.address_of(frame.Y[0, 0]),
                frame.alpha,
                frame.beta,
                frame.block,
                frame.tile,
                frame.width,
            )
        )


Proposed.name = "jagged_avx512_windows_4b730c5f"
Proposed.is_model_written = True
