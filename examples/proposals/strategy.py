# Model-written strategy, proposed by Claude.
#
# The best kernel is scalar and limited by instructions: an index load, a test and a gather for each entry, in
# loops of 7 steps. The matrix is a 7-point stencil, so store up to 8 diagonals with no column indices and one
# mask byte a row, and do 8 rows at once in AVX2. Each diagonal costs one contiguous masked load of X and one
# FMA, fully unrolled, and Y is stored as a vector. Padding is masked, so inf is safe, and A's traffic halves.
# Entries off those diagonals, and repeats, go to a scalar list for each block. Variants try one stream of
# values or a plane for each diagonal, software prefetch, and blends in place of masked loads.

from dataclasses import dataclass

import numpy as np
from tvm import tirx

from sdtvm.strategy import Direct, Format, Intrinsic, Part, Plan, Refusal, Settings, Tiling, emit

SOURCE = r"""
#include <immintrin.h>
#include <stdint.h>

#define DIA_INLINE static inline __attribute__((always_inline, target("avx2,fma")))

#define DIA_STEP(d, acc) if (D > d) { \
    __m256 xv; \
    if (inside) xv = _mm256_blendv_ps(zero, _mm256_loadu_ps(x + o[d]), _mm256_castsi256_ps(m)); \
    else xv = _mm256_maskload_ps(x + o[d], m); \
    acc = _mm256_fmadd_ps(_mm256_loadu_ps(v + d * step), xv, acc); \
    m = _mm256_add_epi32(m, m); \
}

DIA_INLINE __m256 dia_group(const int D, const int inside, const float* v, int64_t step,
                            const unsigned char* mask, const float* x, const int64_t* o) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 a = zero, b = zero;
    __m256i m = _mm256_slli_epi32(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)mask)), 24);
    DIA_STEP(0, a)
    DIA_STEP(1, b)
    DIA_STEP(2, a)
    DIA_STEP(3, b)
    DIA_STEP(4, a)
    DIA_STEP(5, b)
    DIA_STEP(6, a)
    DIA_STEP(7, b)
    return _mm256_add_ps(a, b);
}

DIA_INLINE void dia_rows(const int D, const int inside, const float* values, int64_t plane,
                         const unsigned char* masks, const float* X, float* Y, const int* offsets,
                         int64_t first, int64_t end, float alpha, float beta) {
    const int64_t o[8] = {offsets[0], offsets[1], offsets[2], offsets[3],
                          offsets[4], offsets[5], offsets[6], offsets[7]};
    const int64_t step = DIA_PLANAR ? plane : 8;
    const int64_t per_row = DIA_PLANAR ? 1 : D;
    const float* v = values + first * per_row;
    const __m256 va = _mm256_set1_ps(alpha), vb = _mm256_set1_ps(beta);
    int64_t r = first;
    if (beta == 0.0f) {
        for (; r + 8 <= end; r += 8, v += 8 * per_row) {
            if (DIA_AHEAD) {
                const char* p = (const char*)v + DIA_AHEAD;
                __builtin_prefetch(p, 0, 3);
                if (D > 2) __builtin_prefetch(p + 64, 0, 3);
                if (D > 4) __builtin_prefetch(p + 128, 0, 3);
                if (D > 6) __builtin_prefetch(p + 192, 0, 3);
            }
            __m256 t = dia_group(D, inside, v, step, masks + r, X + r, o);
            _mm256_storeu_ps(Y + r, _mm256_mul_ps(va, t));
        }
    } else {
        for (; r + 8 <= end; r += 8, v += 8 * per_row) {
            __m256 t = dia_group(D, inside, v, step, masks + r, X + r, o);
            _mm256_storeu_ps(Y + r, _mm256_fmadd_ps(va, t, _mm256_mul_ps(vb, _mm256_loadu_ps(Y + r))));
        }
    }
    for (int lane = 0; r < end; ++r, ++lane) {
        float t = 0.0f;
        for (int d = 0; d < D; ++d)
            if (masks[r] & (128 >> d)) t += v[d * step + lane] * X[r + offsets[d]];
        if (beta == 0.0f) Y[r] = alpha * t;
        else Y[r] = alpha * t + beta * Y[r];
    }
}

#define DIA_CASE(n) case n: \
    if (DIA_BLEND && inside) dia_rows(n, 1, values, plane, masks, X, Y, offsets, first, end, alpha, beta); \
    else dia_rows(n, 0, values, plane, masks, X, Y, offsets, first, end, alpha, beta); \
    break;

__attribute__((target("avx2,fma")))
void dia_block(const float* values, const int* mask_words, const int* offsets, const int* rest_starts,
               const int* rest_rows, const int* rest_columns, const float* X, float* Y,
               float alpha, float beta, int block, int rows, int cols, int count, int plane) {
    const unsigned char* masks = (const unsigned char*)mask_words;
    const int64_t first = (int64_t)block * DIA_SLOTS;
    const int64_t end = first + DIA_SLOTS < rows ? first + DIA_SLOTS : rows;
    const int inside = count > 0 && first + offsets[0] >= 0 && end + offsets[count - 1] <= cols;
    switch (count) {
        DIA_CASE(0)
        DIA_CASE(1)
        DIA_CASE(2)
        DIA_CASE(3)
        DIA_CASE(4)
        DIA_CASE(5)
        DIA_CASE(6)
        DIA_CASE(7)
        DIA_CASE(8)
        default: break;
    }
    const float* rest = values + (int64_t)count * plane;
    int e = rest_starts[block];
    const int stop = rest_starts[block + 1];
    while (e < stop) {
        const int row = rest_rows[e];
        double t = 0.0;
        for (; e < stop && rest_rows[e] == row; ++e) t += (double)rest[e] * (double)X[rest_columns[e]];
        Y[row] = (float)((double)Y[row] + (double)alpha * t);
    }
}
"""

AVX2 = ("znver", "haswell", "broadwell", "skylake", "cascadelake", "icelake", "sapphirerapids", "alderlake")


def analyse(pattern):
    # The diagonals, the entries on them with their rows and diagonals, and the other entries.
    row_of = np.repeat(np.arange(pattern.rows, dtype=np.int64), pattern.lengths)
    distance = pattern.indices.astype(np.int64) - row_of
    found, counts = np.unique(distance, return_counts=True)
    best = np.argsort(-counts, kind="stable")[:8]
    offsets = np.sort(found[best[counts[best] * 2 >= pattern.rows]])
    on = np.flatnonzero(np.isin(distance, offsets))
    keys = row_of[on] * 8 + np.searchsorted(offsets, distance[on])
    keys, firsts = np.unique(keys, return_index=True)
    on = on[firsts]
    is_rest = np.ones(len(row_of), dtype=bool)
    is_rest[on] = False
    rest = np.flatnonzero(is_rest)
    return offsets, on, keys >> 3, keys & 7, rest, row_of[rest]


def padded(array):
    return np.append(array, 0).astype(np.int32)


@dataclass(frozen=True)
class MaskedDiagonals(Format):
    name = "vdia"
    planar: int = 0

    def nbytes(self, pattern, rows, itemsize):
        if len(rows) != pattern.rows:
            raise Refusal("the format must hold all rows")
        offsets, _, _, _, rest, _ = analyse(pattern)
        plane = -(-pattern.rows // 16) * 16
        positions = plane * len(offsets) + len(rest)
        self.require_addressable("positions", positions)
        self.require_addressable("rows", plane)
        blocks = -(-pattern.rows // self.slots)
        return positions * (itemsize + 4) + 8 * len(rest) + plane + 4 * blocks + 48

    def pack(self, pattern, rows):
        offsets, on, row, diagonal, rest, rest_rows = analyse(pattern)
        n, count = int(pattern.rows), len(offsets)
        plane = -(-n // 16) * 16
        entries = np.full(plane * count + len(rest), -1, dtype=np.int32)
        if self.planar:
            entries[diagonal * plane + row] = on
        else:
            entries[((row >> 3) * count + diagonal) * 8 + (row & 7)] = on
        entries[plane * count :] = rest
        masks = np.zeros(plane + 4, dtype=np.uint8)
        for d in range(count):
            masks[row[diagonal == d]] |= np.uint8(128 >> d)
        table = np.zeros(8, dtype=np.int32)
        table[:count] = offsets
        blocks = -(-n // self.slots)
        bounds = np.minimum(np.arange(blocks + 1, dtype=np.int64) * self.slots, n)
        starts = np.searchsorted(rest_rows, bounds).astype(np.int64)
        work = np.diff(bounds) * (count + 2) + 8 * np.diff(starts)
        arrays = {
            "masks": masks.view(np.int32).copy(),
            "offsets": table,
            "rest_starts": starts.astype(np.int32),
            "rest_rows": padded(rest_rows),
            "rest_columns": padded(pattern.indices[rest]),
        }
        sizes = {"row_count": n, "column_count": int(pattern.cols), "diagonal_count": count, "plane": plane}
        return Part(arrays, entries, work, sizes=sizes)


class Proposed(Direct):
    def plans(self, task):
        if task.target.is_gpu or not str(task.limits.arch).startswith(AVX2):
            raise Refusal("needs a CPU with AVX2 and FMA")
        if task.dtype != np.float32 or task.k != 1 or not task.is_sum_product or task.epilogue is not None:
            raise Refusal("only the plain float32 product with one vector")
        variants = (
            (512, 0, 0, 0),
            (512, 0, 1024, 0),
            (512, 1, 0, 0),
            (512, 0, 0, 1),
            (512, 0, 3072, 1),
            (512, 1, 0, 1),
        )
        return [
            Plan(self.name, Settings(planar=planar, prefetch=prefetch, blend=blend), Tiling(slots))
            for slots, planar, prefetch, blend in variants
        ]

    def require_fit(self, task, plan):
        if plan.reorder:
            raise Refusal("diagonals need the rows in their own order")
        super().require_fit(task, plan)

    def formats(self, plan):
        return [MaskedDiagonals(plan.schedule.slots, plan.representation["planar"])]

    def write_block(self, frame, plan, target):
        settings = plan.representation
        head = "#define DIA_SLOTS %d\n#define DIA_PLANAR %d\n#define DIA_AHEAD %d\n#define DIA_BLEND %d\n" % (
            plan.schedule.slots,
            settings["planar"],
            settings["prefetch"],
            settings["blend"],
        )
        kernel = Intrinsic("dia_block", head + SOURCE)
        arrays = [
            frame.array(name) for name in ("masks", "offsets", "rest_starts", "rest_rows", "rest_columns")
        ]
        sizes = [frame.size(name) for name in ("row_count", "column_count", "diagonal_count", "plane")]
        emit.do(
            kernel(
                "void",
                frame.values,
                *arrays,
                tirx.address_of(frame.X[0, 0]),
                tirx.address_of(frame.Y[0, 0]),
                frame.alpha,
                frame.beta,
                frame.block,
                *sizes,
            )
        )


Proposed.name = "avx2_masked_diagonals_8b188f49"
Proposed.is_model_written = True
