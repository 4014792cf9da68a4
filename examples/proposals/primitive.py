# Model-written primitive, proposed by Claude.
#
# X (5 MB) misses L2, so the best kernel probably waits on L3 gathers, and each mispredicted row end drains
# the loads in flight. It also tests every entry for padding that height 1 never has, and has only four FMA
# chains. The rewrite replaces each thread's block loop of sliced_ell with one software-pipelined pass: it
# prefetches X across row ends, drops the padding test, keeps two sets of totals, and avoids split loads when
# X is 16 bytes off alignment. The ELL row table is filled so that rows sharing columns are adjacent (more L2
# hits), and is sorted by length in small windows (predictable loop exits). Other widths keep the standard
# code.

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from tvm import tirx

from sdtvm.strategy import Intrinsic, Plan, Refusal, Settings, SlicedEll, Tiling, emit, ir, refinement_of

TAIL = 64

SOURCE = """
#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>

#define PE_AHEAD @AHEAD@
#define PE_INLINE static inline __attribute__((always_inline, target("avx2,fma")))

PE_INLINE void pe_fetch(const int mode, const float* X, size_t column) {
    const float* p = X + column * 32;
    __builtin_prefetch(p, 0, 3);
    __builtin_prefetch(p + 16, 0, 3);
    if (mode != 0) __builtin_prefetch(p + 31, 0, 3);
}

PE_INLINE void pe_add(const int mode, const float* x, float value,
                      __m256* a, __m256* b, __m256* c, __m256* d, __m128* h, __m128* t) {
    __m256 v = _mm256_set1_ps(value);
    if (mode == 1) {
        __m128 w = _mm256_castps256_ps128(v);
        *h = _mm_fmadd_ps(w, _mm_loadu_ps(x), *h);
        *a = _mm256_fmadd_ps(v, _mm256_loadu_ps(x + 4), *a);
        *b = _mm256_fmadd_ps(v, _mm256_loadu_ps(x + 12), *b);
        *c = _mm256_fmadd_ps(v, _mm256_loadu_ps(x + 20), *c);
        *t = _mm_fmadd_ps(w, _mm_loadu_ps(x + 28), *t);
    } else {
        *a = _mm256_fmadd_ps(v, _mm256_loadu_ps(x), *a);
        *b = _mm256_fmadd_ps(v, _mm256_loadu_ps(x + 8), *b);
        *c = _mm256_fmadd_ps(v, _mm256_loadu_ps(x + 16), *c);
        *d = _mm256_fmadd_ps(v, _mm256_loadu_ps(x + 24), *d);
    }
}

PE_INLINE void pe_put8(float* y, __m256 total, float alpha, float beta) {
    total = _mm256_mul_ps(total, _mm256_set1_ps(alpha));
    if (beta != 0.0f) total = _mm256_fmadd_ps(_mm256_set1_ps(beta), _mm256_loadu_ps(y), total);
    _mm256_storeu_ps(y, total);
}

PE_INLINE void pe_put4(float* y, __m128 total, float alpha, float beta) {
    total = _mm_mul_ps(total, _mm_set1_ps(alpha));
    if (beta != 0.0f) total = _mm_fmadd_ps(_mm_set1_ps(beta), _mm_loadu_ps(y), total);
    _mm_storeu_ps(y, total);
}

PE_INLINE void pe_run(const int mode, const int32_t* slices, const int32_t* rows, const uint16_t* columns,
                      const float* values, const float* X, float* Y, float alpha, float beta,
                      ptrdiff_t first, ptrdiff_t end) {
    for (ptrdiff_t i = first; i < end; ++i) {
        ptrdiff_t row = rows[i];
        if (row < 0) continue;
        if (i + 2 < end && rows[i + 2] >= 0) {
            float* next = Y + (ptrdiff_t)rows[i + 2] * 32;
            __builtin_prefetch(next, 1, 3);
            __builtin_prefetch(next + 16, 1, 3);
            __builtin_prefetch(next + 31, 1, 3);
        }
        ptrdiff_t p = slices[2 * i], stop = slices[2 * i + 2];
        __m256 a0 = _mm256_setzero_ps(), b0 = a0, c0 = a0, d0 = a0, a1 = a0, b1 = a0, c1 = a0, d1 = a0;
        __m128 h0 = _mm_setzero_ps(), t0 = h0, h1 = h0, t1 = h0;
        for (; p + 1 < stop; p += 2) {
            if (PE_AHEAD) pe_fetch(mode, X, columns[p + PE_AHEAD]);
            pe_add(mode, X + (size_t)columns[p] * 32, values[p], &a0, &b0, &c0, &d0, &h0, &t0);
            if (PE_AHEAD) pe_fetch(mode, X, columns[p + PE_AHEAD + 1]);
            pe_add(mode, X + (size_t)columns[p + 1] * 32, values[p + 1], &a1, &b1, &c1, &d1, &h1, &t1);
        }
        if (p < stop) {
            if (PE_AHEAD) pe_fetch(mode, X, columns[p + PE_AHEAD]);
            pe_add(mode, X + (size_t)columns[p] * 32, values[p], &a0, &b0, &c0, &d0, &h0, &t0);
        }
        float* y = Y + row * 32;
        if (mode == 1) {
            pe_put4(y, _mm_add_ps(h0, h1), alpha, beta);
            pe_put8(y + 4, _mm256_add_ps(a0, a1), alpha, beta);
            pe_put8(y + 12, _mm256_add_ps(b0, b1), alpha, beta);
            pe_put8(y + 20, _mm256_add_ps(c0, c1), alpha, beta);
            pe_put4(y + 28, _mm_add_ps(t0, t1), alpha, beta);
        } else {
            pe_put8(y, _mm256_add_ps(a0, a1), alpha, beta);
            pe_put8(y + 8, _mm256_add_ps(b0, b1), alpha, beta);
            pe_put8(y + 16, _mm256_add_ps(c0, c1), alpha, beta);
            pe_put8(y + 24, _mm256_add_ps(d0, d1), alpha, beta);
        }
    }
}

__attribute__((target("avx2,fma")))
void @NAME@(const int32_t* slices, const int32_t* rows, const uint16_t* columns, const float* values,
            const float* X, float* Y, float alpha, float beta, int32_t first, int32_t end) {
    uintptr_t offset = (uintptr_t)X & 63;
    if (offset == 0) pe_run(0, slices, rows, columns, values, X, Y, alpha, beta, first, end);
    else if ((offset & 31) == 16) pe_run(1, slices, rows, columns, values, X, Y, alpha, beta, first, end);
    else pe_run(2, slices, rows, columns, values, X, Y, alpha, beta, first, end);
}
"""


def similar_order(pattern, rows):
    # Smooth random vectors over the row-column graph, then bisect the rows in that space.
    count = len(rows)
    if count < 2048 or pattern.nnz < count or pattern.cols < 2:
        return rows
    lengths = pattern.lengths[rows].astype(np.int64)
    columns = np.array(pattern.indices[pattern.entries_of(rows)], dtype=np.int32)
    row_root = np.sqrt(np.maximum(lengths, 1))
    column_root = np.sqrt(np.maximum(np.bincount(columns, minlength=pattern.cols), 1))
    weights = (1.0 / (np.repeat(row_root, lengths) * column_root[columns])).astype(np.float32)
    starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
    graph = sp.csr_matrix((weights, columns, starts), shape=(count, pattern.cols))
    points = np.random.RandomState(1).standard_normal((count, 48)).astype(np.float32)
    trivial = (row_root / np.sqrt((row_root**2).sum())).astype(np.float32)[:, None]
    for _ in range(6):
        points = points - trivial * (trivial * points).sum(axis=0)
        points = graph @ (graph.T @ points)
    points = points.astype(np.float64)
    points /= np.sqrt((points * points).sum(axis=1))[:, None] + 1e-30

    leaves, stack = [], [np.arange(count)]
    while stack:
        members = stack.pop()
        size = len(members)
        if size <= 64:
            leaves.append(members)
            continue
        local = points[members]
        local -= local.mean(axis=0)
        covariance = local.T @ local
        axis = covariance[int(np.argmax(np.diag(covariance)))].copy()
        for _ in range(16):
            axis = covariance @ axis
            axis /= np.sqrt(axis @ axis) + 1e-30
        score = local @ axis
        for _ in range(4):
            side = score > 0
            if not 0 < int(side.sum()) < size:
                break
            high, low = local[side].mean(axis=0), local[~side].mean(axis=0)
            score = local @ (high - low) - 0.5 * (high @ high - low @ low)
        cut = min(max(int((score <= 0).sum()), size // 16), size - size // 16)
        members = members[np.argsort(score, kind="stable")]
        stack.append(members[cut:])
        stack.append(members[:cut])
    return rows[np.concatenate(leaves)]


@dataclass(frozen=True)
class StreamEll(SlicedEll):
    # Height 1, absolute 16-bit columns, and a tail of columns for the look-ahead to read.
    cluster: int = 1

    def nbytes(self, pattern, rows, itemsize):
        if pattern.cols > 65535:
            raise Refusal(f"{pattern.cols} columns do not fit 16 bits")
        return SlicedEll.nbytes(self, pattern, rows, itemsize) + 2 * TAIL

    def pack(self, pattern, rows):
        if self.cluster:
            rows = similar_order(pattern, rows)
        part = SlicedEll.pack(self, pattern, rows)
        arrays = dict(part.arrays)
        slices = np.array(arrays["slices"], dtype=np.int32, order="C")
        slices[:, 1] = 0
        columns = np.zeros(len(part.entries) + TAIL, np.uint16)
        columns[: len(part.entries)] = pattern.indices[part.entries]
        arrays["slices"], arrays["columns"] = slices, columns
        return replace(part, arrays=arrays)


def name_of(var):
    return str(getattr(var, "name", None) or getattr(var, "name_hint", ""))


class Proposed(refinement_of("sliced_ell")):
    def plans(self, task):
        if task.target.is_gpu or not str(task.limits.arch).startswith("znver"):
            raise Refusal("needs an AMD Zen CPU")
        if task.dtype != np.dtype("float32") or task.k != 32:
            raise Refusal("needs float32 and k = 32")
        if not task.is_sum_product or task.epilogue is not None:
            raise Refusal("needs the plain product")
        variants = [(16, 64, 1), (0, 128, 1), (8, 256, 1), (32, 128, 1), (16, 512, 1), (16, 256, 0)]
        return [
            Plan(self.name, Settings(distance=distance, sort=sort, cluster=cluster), Tiling(32, 1, 8, 4))
            for distance, sort, cluster in variants
        ]

    def formats(self, plan):
        chosen = dict(plan.representation)
        return [
            StreamEll(
                plan.schedule.slots,
                height=1,
                lanes=1,
                window=chosen.get("sort", 64),
                run=1,
                index_bits=16,
                cluster=chosen.get("cluster", 1),
            )
        ]

    def rewrite(self, func, plan, target):
        if target.is_gpu or plan.reorder:
            return func
        params = {name_of(param): param for param in func.params}
        X, Y = params["X"], params["Y"]
        shape = getattr(X, "shape", None)
        if shape is None:
            shape = X.ty.shape
        if len(shape) != 2 or ir.constant_of(shape[1]) != 32:
            return func

        distance = dict(plan.representation).get("distance", 16)
        name = f"pipelined_rows_{distance}"
        stretch = Intrinsic(name, SOURCE.replace("@AHEAD@", str(distance)).replace("@NAME@", name))
        slots = plan.schedule.slots

        def pipeline(loop):
            if not ir.uses(loop.min, [params["ell_cuts"]]):
                return loop
            call = stretch(
                "void",
                tirx.address_of(params["ell_slices"][0, 0]),
                tirx.address_of(params["ell_rows"][0]),
                tirx.address_of(params["ell_columns"][0]),
                tirx.address_of(params["ell_values"][0]),
                tirx.address_of(X[0, 0]),
                tirx.address_of(Y[0, 0]),
                params["alpha"],
                params["beta"],
                loop.min * slots,
                (loop.min + loop.extent) * slots,
            )
            return emit.record(lambda: emit.do(call))

        return func.with_body(ir.rewrite(func.body, tirx.For, pipeline))


Proposed.name = "pipelined_clustered_ell_5aa3c7af"
Proposed.is_model_written = True
