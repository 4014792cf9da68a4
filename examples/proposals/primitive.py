# Model-written primitive, proposed by Claude.
#
# X (5 MB) overflows L2, so the kernel most likely waits for gathers from L3 and for scattered lines of Y,
# with two FMA chains and a needless padding test per entry. The rewrite replaces sliced_ell's row loop by an
# AVX-512 loop, unrolled by 4 with four totals, that never splits a cache line when it loads X and that
# prefetches Y and X across row ends: either every gather, or only the quarter with the longest reuse
# distance. The layout stays sliced ELL, but rows can first be clustered spectrally, so that a community's
# rows of X stay in L2. The variants separate the effects of prefetching, clustering and the window.

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from tvm import tirx

from sdtvm.strategy import Intrinsic, Plan, Refusal, Settings, SlicedEll, Tiling, emit, ir, refinement_of

TAIL = 64

SOURCE = r"""
#include <immintrin.h>
#include <stdint.h>

#define ROW_OF(p) (ORDERED ? order[rows[p]] : rows[p])
#define AT(c) (base + (uintptr_t)(uint32_t)(c) * 128)
#define FETCH(c) do { const char* q_ = (const char*)AT(c); \
    __builtin_prefetch(q_, 0, 3); __builtin_prefetch(q_ + 64, 0, 3); \
    if (skewed) __builtin_prefetch(q_ + 128, 0, 3); } while (0)
#define STEP(i, s0, s1) do { const float* x_ = (const float*)AT(columns[i]); \
    __m512 v_ = _mm512_set1_ps(values[i]); __m512 h_; \
    if (MODE == 1) FETCH(columns[(i) + 20]); \
    if (skewed) h_ = _mm512_mask_loadu_ps(_mm512_maskz_loadu_ps(high, x_), low, x_ + 32); \
    else h_ = _mm512_loadu_ps(x_); \
    s0 = _mm512_fmadd_ps(v_, h_, s0); \
    s1 = _mm512_fmadd_ps(v_, _mm512_loadu_ps(x_ + 16), s1); } while (0)

static inline __attribute__((always_inline, target("avx512f,fma")))
void KERNEL_body(const int skewed, const float* X, float* Y, const int* slices, const int* rows,
                 const int* order, const int* columns, const float* values,
                 int64_t first, int64_t count, float alpha, float beta) {
    const int shift = skewed ? (int)(((uintptr_t)X & 63) >> 2) : 0;
    const uintptr_t base = (uintptr_t)X - 4 * (uintptr_t)shift;
    const __mmask16 low = (__mmask16)((1u << shift) - 1);
    const __mmask16 high = (__mmask16)~low;
    const __m512i turn = _mm512_add_epi32(_mm512_set1_epi32(shift),
        _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
    const __m512 va = _mm512_set1_ps(alpha), vb = _mm512_set1_ps(beta);
    const int* cold = columns + slices[2 * count] + 12;
    const int64_t last = first + 32 < count ? first + 32 : count;
    for (int64_t p = first; p < last; ++p) {
        int64_t e = slices[2 * p];
        const int64_t end = slices[2 * p + 2];
        if (p + 4 < count) {
            const char* next = (const char*)(Y + (int64_t)ROW_OF(p + 4) * 32);
            __builtin_prefetch(next, 1, 3);
            __builtin_prefetch(next + 64, 1, 3);
            __builtin_prefetch(next + 124, 1, 3);
        }
        float* y = Y + (int64_t)ROW_OF(p) * 32;
        __m512 a0 = _mm512_setzero_ps(), a1 = a0, b0 = a0, b1 = a0;
        _Pragma("GCC unroll 1")
        for (; e + 4 <= end; e += 4) {
            if (MODE == 2) FETCH(cold[e >> 2]);
            STEP(e, a0, a1);
            STEP(e + 1, b0, b1);
            STEP(e + 2, a0, a1);
            STEP(e + 3, b0, b1);
        }
        if (e < end) {
            if (MODE == 2) FETCH(cold[e >> 2]);
            STEP(e, a0, a1);
            if (e + 1 < end) {
                STEP(e + 1, b0, b1);
                if (e + 2 < end) STEP(e + 2, a0, a1);
            }
        }
        a0 = _mm512_add_ps(a0, b0);
        a1 = _mm512_add_ps(a1, b1);
        if (skewed) {
            b0 = _mm512_permutex2var_ps(a0, turn, a1);
            a1 = _mm512_permutex2var_ps(a1, turn, a0);
            a0 = b0;
        }
        a0 = _mm512_mul_ps(va, a0);
        a1 = _mm512_mul_ps(va, a1);
        if (beta != 0.0f) {
            a0 = _mm512_fmadd_ps(vb, _mm512_loadu_ps(y), a0);
            a1 = _mm512_fmadd_ps(vb, _mm512_loadu_ps(y + 16), a1);
        }
        _mm512_storeu_ps(y, a0);
        _mm512_storeu_ps(y + 16, a1);
    }
}

__attribute__((target("avx512f,fma")))
void KERNEL(const float* X, float* Y, const int* slices, const int* rows, const int* order,
            const int* columns, const float* values, int first, int count, float alpha, float beta) {
    if (first >= count) return;
    if ((uintptr_t)X & 63)
        KERNEL_body(1, X, Y, slices, rows, order, columns, values, first, count, alpha, beta);
    else
        KERNEL_body(0, X, Y, slices, rows, order, columns, values, first, count, alpha, beta);
}
"""


def clustered(pattern, rows):
    # Embed the rows spectrally, and order them by recursive 2-means.
    n = len(rows)
    if n < 2048 or n > 500000:
        return rows
    lengths = pattern.lengths[rows].astype(np.int64)
    if int(lengths.sum()) < n:
        return rows
    _, cols, counts = np.unique(
        pattern.indices[pattern.entries_of(rows)], return_inverse=True, return_counts=True
    )
    if len(counts) < 2048:
        return rows
    data = (1.0 / np.sqrt(np.repeat(lengths, lengths) * counts[cols].astype(np.float64))).astype(np.float32)
    B = sp.csr_matrix((data, cols, np.append(0, np.cumsum(lengths))), shape=(n, len(counts)))
    Bt = B.T.tocsr()
    E = np.random.default_rng(1).standard_normal((n, 48)).astype(np.float32)
    for _ in range(4):
        D = E.astype(np.float64)
        w, V = np.linalg.eigh(D.T @ D)
        E = (D @ (V / np.sqrt(np.maximum(w, w[-1] * 1e-8 + 1e-30)))).astype(np.float32)
        for _ in range(4):
            E = B @ (Bt @ E)
    E = E.astype(np.float64)
    E /= np.sqrt((E * E).sum(axis=1, keepdims=True)) + 1e-20

    leaves, stack, previous = [], [np.arange(n)], None
    while stack:
        ids = stack.pop()
        P, m = E[ids], len(ids)
        mean = P.mean(axis=0)
        if m <= 128:
            leaves.append(ids)
            previous = mean
            continue
        C = P - mean
        score = C @ np.linalg.eigh(C.T @ C)[1][:, -1]
        for _ in range(5):
            side = score > 0
            k = int(side.sum())
            if k == 0 or k == m:
                break
            total = side.astype(np.float64) @ C
            one, other = total / k, -total / (m - k)
            score = C @ (one - other) - 0.5 * (one @ one - other @ other)
        cut = min(max(int((score <= 0).sum()), m // 16), m - m // 16)
        ids = ids[np.argsort(score, kind="stable")]
        a, b = ids[:cut], ids[cut:]
        if previous is not None and E[b].mean(axis=0) @ previous > E[a].mean(axis=0) @ previous:
            a, b = b, a
        stack += [b, a]
    return rows[np.concatenate(leaves)]


def coldest(columns):
    # Of every 32 entries, the 8 columns that were last used longest ago.
    n = len(columns)
    if n == 0:
        return np.zeros(0, np.int32)
    size = -(-n // 32) * 32
    gap = np.full(size, -1, np.int64)
    gap[:n] = n
    order = np.argsort(columns, kind="stable")
    same = columns[order[1:]] == columns[order[:-1]]
    gap[order[1:][same]] = np.diff(order)[same]
    padded = np.zeros(size, np.int32)
    padded[:n] = columns
    pick = np.sort(np.argsort(-gap.reshape(-1, 32), axis=1, kind="stable")[:, :8], axis=1)
    return np.take_along_axis(padded.reshape(-1, 32), pick, axis=1).ravel()


@dataclass(frozen=True)
class HintedEll(SlicedEll):
    cluster: int = 0
    mode: int = 0

    def nbytes(self, pattern, rows, itemsize):
        n = int(pattern.lengths[rows].sum())
        extra = (TAIL if self.mode else 0) + (-(-n // 32) * 8 if self.mode == 2 else 0)
        return SlicedEll.nbytes(self, pattern, rows, itemsize) + 4 * extra

    def pack(self, pattern, rows):
        if self.cluster:
            rows = clustered(pattern, rows)
        part = SlicedEll.pack(self, pattern, rows)
        if not self.mode:
            return part
        columns = part.arrays["columns"]
        pieces = [columns] + ([coldest(columns)] if self.mode == 2 else []) + [np.zeros(TAIL, np.int32)]
        return replace(part, arrays={**part.arrays, "columns": np.concatenate(pieces).astype(np.int32)})


def is_plain(plan):
    s = dict(plan.representation)
    shape = (s["height"], s["lanes"], s["run"], s["index_bits"], plan.schedule.slots)
    return shape == (1, 1, 1, 32, 32) and s["window"] > 1


class Proposed(refinement_of("sliced_ell")):
    wins_by_padding = True

    def plans(self, task):
        if (
            task.target.is_gpu
            or task.dtype != np.float32
            or not task.is_sum_product
            or task.epilogue is not None
        ):
            raise Refusal("only the plain float32 product on a CPU")
        if task.limits.arch not in ("znver4", "znver5"):
            raise Refusal("needs the AVX-512 of znver4 or znver5")
        variants = ((1, 2, 256), (1, 0, 256), (1, 1, 256), (1, 2, 1024), (1, 0, 1024), (0, 1, 256))
        return [
            Plan(
                self.name,
                Settings(height=1, lanes=1, window=window, run=1, index_bits=32, cluster=cluster, mode=mode),
                Tiling(32, 1, 16, 2),
            )
            for cluster, mode, window in variants
        ]

    def formats(self, plan):
        settings = dict(plan.representation)
        if not is_plain(plan):
            return [SlicedEll(plan.schedule.slots, **settings)]
        return [HintedEll(plan.schedule.slots, **{"cluster": 1, "mode": 2, **settings})]

    def rewrite(self, func, plan, target):
        if target.is_gpu or not is_plain(plan) or plan.schedule.tile_width != 32:
            return func
        named = {str(p.name): p for p in func.params}
        X = named["X"]
        shape = X.shape if hasattr(X, "shape") else X.ty.shape
        if len(shape) != 2 or ir.constant_of(shape[1]) != 32:
            return func

        mode = dict(plan.representation).get("mode", 2)
        ordered = int("row_order" in named)
        name = f"ell_rows32_m{mode}_o{ordered}"
        source = SOURCE.replace("KERNEL", name).replace("MODE", str(mode)).replace("ORDERED", str(ordered))
        kernel = Intrinsic(name, source)

        def swap(loop):
            if loop.annotations.get("sdtvm.role") != "rows":
                return loop
            places = [b for b in ir.find(loop.body, tirx.Bind) if str(b.var.name).endswith("place")]
            if places:
                first = ir.substitute(places[0].value, {loop.loop_var: 0})
            else:
                blocks = [f for f in ir.find(func.body, tirx.For) if str(f.loop_var.name) == "block"]
                first = blocks[0].loop_var * 32
            call = kernel(
                "void",
                tirx.address_of(X[0, 0]),
                tirx.address_of(named["Y"][0, 0]),
                tirx.address_of(named["ell_slices"][0, 0]),
                tirx.address_of(named["ell_rows"][0]),
                tirx.address_of(named["row_order" if ordered else "ell_rows"][0]),
                tirx.address_of(named["ell_columns"][0]),
                tirx.address_of(named["ell_values"][0]),
                first,
                named["ell_row_count"],
                named["alpha"],
                named["beta"],
            )
            return emit.record(lambda: emit.do(call))

        return func.with_body(ir.rewrite(func.body, tirx.For, swap))


Proposed.name = "clustered_prefetched_rows_fd325dc8"
Proposed.is_model_written = True
