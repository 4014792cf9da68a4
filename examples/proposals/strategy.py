# Model-written strategy, proposed by Claude.
#
# The best kernel is scalar: a column load, a branch and a gather for every entry, though the matrix is a
# 7-point stencil. I give each block of consecutive rows its own short list of diagonals, and store its values
# in aligned slices of 16 rows with one 16-bit mask a diagonal. An AVX-512 intrinsic then does one masked
# contiguous load of X and one FMA for 16 positions, and stores Y as vectors. No column indices are read, so
# only about 2.3 MB of A is streamed. Blocks that are not diagonal, or have repeats, use a CSR loop. The
# variants differ in block height and prefetch distance.

from dataclasses import dataclass

import numpy as np
from tvm import tirx

from sdtvm.strategy import Direct, Format, Intrinsic, Part, Plan, Refusal, Settings, Tiling, emit

ARCHS = (
    "znver4",
    "znver5",
    "skylake-avx512",
    "cascadelake",
    "cooperlake",
    "icelake-server",
    "sapphirerapids",
    "emeraldrapids",
    "graniterapids",
    "x86-64-v4",
)

SOURCE = """
#include <immintrin.h>
#include <stdint.h>
#define BD_HEIGHT @HEIGHT@
#define BD_AHEAD @AHEAD@

static inline __attribute__((always_inline, target("avx512f")))
__m512 bd_slice(const int nd, const intptr_t *off, const uint16_t *m, const float *v, uintptr_t x) {
    __m512 t = _mm512_setzero_ps();
#pragma GCC unroll 8
    for (int d = 0; d < nd; ++d) {
        if (BD_AHEAD) __builtin_prefetch((const void *)((uintptr_t)(v + 16 * d) + BD_AHEAD), 0, 3);
        __m512 g = _mm512_maskz_loadu_ps((__mmask16)m[d], (const void *)(x + off[d]));
        t = _mm512_fmadd_ps(_mm512_loadu_ps(v + 16 * d), g, t);
    }
    return t;
}

static inline __attribute__((always_inline, target("avx512f")))
void bd_run(const int nd, const int32_t *offsets, const uint16_t *m, const float *v,
            uintptr_t x, float *y, int n, float alpha, float beta) {
    intptr_t off[32];
#pragma GCC unroll 8
    for (int d = 0; d < nd; ++d) off[d] = (intptr_t)offsets[d] * 4;
    const __m512 a = _mm512_set1_ps(alpha);
    if (beta == 0.0f) {
        for (; n >= 16; n -= 16, m += nd, v += 16 * nd, x += 64, y += 16)
            _mm512_storeu_ps(y, _mm512_mul_ps(a, bd_slice(nd, off, m, v, x)));
    }
    for (; n > 0; n -= 16, m += nd, v += 16 * nd, x += 64, y += 16) {
        __mmask16 live = (__mmask16)(n >= 16 ? 0xffffu : (1u << n) - 1u);
        __m512 t = _mm512_mul_ps(a, bd_slice(nd, off, m, v, x));
        if (beta != 0.0f) t = _mm512_fmadd_ps(_mm512_set1_ps(beta), _mm512_maskz_loadu_ps(live, y), t);
        _mm512_mask_storeu_ps(y, live, t);
    }
}

__attribute__((target("avx512f")))
void bd_block(const int32_t *heads, const int32_t *offsets, const int32_t *masks,
              const int32_t *lengths, const int32_t *columns, const float *values,
              const float *X, float *Y, int block, int rows, int width, int tile,
              float alpha, float beta) {
    const int32_t *h = heads + 4 * (intptr_t)block;
    const intptr_t first = (intptr_t)block * BD_HEIGHT;
    const int n = rows - first < BD_HEIGHT ? (int)(rows - first) : BD_HEIGHT;
    const int nd = h[1];
    const float *v = values + h[0];
    const uint16_t *m = (const uint16_t *)masks + (h[0] >> 4);
    if (nd > 0 && width == 1) {
        const int32_t *o = offsets + h[2];
        const uintptr_t x = (uintptr_t)X + 4 * first;
        float *y = Y + first;
        switch (nd) {
        case 5: bd_run(5, o, m, v, x, y, n, alpha, beta); break;
        case 6: bd_run(6, o, m, v, x, y, n, alpha, beta); break;
        case 7: bd_run(7, o, m, v, x, y, n, alpha, beta); break;
        default: bd_run(nd, o, m, v, x, y, n, alpha, beta); break;
        }
        return;
    }
    const int32_t *c = columns + h[3];
    for (int r = 0; r < n; ++r) {
        float t = 0.0f;
        if (nd > 0) {
            for (int d = 0; d < nd; ++d) {
                int step = (r >> 4) * nd + d;
                if ((m[step] >> (r & 15)) & 1)
                    t += v[step * 16 + (r & 15)] * X[(first + r + offsets[h[2] + d]) * width + tile];
            }
        } else {
            const int count = lengths[h[2] + r];
            for (int e = 0; e < count; ++e) t += v[e] * X[(intptr_t)c[e] * width + tile];
            v += count;
            c += count;
        }
        float *y = Y + (first + r) * width + tile;
        if (beta == 0.0f) *y = alpha * t;
        else *y = alpha * t + beta * *y;
    }
}
"""


def starts_of(counts):
    out = np.zeros(len(counts) + 1, np.int64)
    out[1:] = np.cumsum(counts)
    return out


def closed(array):
    return np.append(array, 0).astype(np.int32)


def survey(pattern, height):
    n = int(pattern.rows)
    blocks = -(-n // height)
    row = np.repeat(np.arange(n, dtype=np.int64), pattern.lengths)
    block = row // height
    span = n + int(pattern.cols) + 1
    keys, which = np.unique(block * span + (pattern.indices.astype(np.int64) - row + n), return_inverse=True)
    which = which.astype(np.int64).ravel()
    owner = keys // span
    nd = np.bincount(owner, minlength=blocks).astype(np.int64)
    count = np.bincount(block, minlength=blocks).astype(np.int64)
    tall = np.minimum(height, n - np.arange(blocks, dtype=np.int64) * height)
    padded = -(-tall // 16) * 16 * nd
    good = (nd > 0) & (nd <= 32) & (padded <= 2 * count)
    cells = np.sort(which * height + row % height)
    repeats = cells[1:][cells[1:] == cells[:-1]]
    good[owner[repeats // height]] = False
    size = np.where(good, padded, -(-count // 16) * 16)
    offsets = (keys % span - n)[good[owner]]
    return row, block, which, offsets, nd, count, tall, good, size


@dataclass(frozen=True)
class BlockDiagonals(Format):
    name = "blockdia"

    def nbytes(self, pattern, rows, itemsize):
        if not np.array_equal(rows, np.arange(pattern.rows)):
            raise Refusal("block diagonals need all rows, in order")
        _, _, _, offsets, nd, count, tall, good, size = survey(pattern, self.slots)
        positions = int(size.sum())
        self.require_addressable("positions", positions)
        words = 4 * len(nd) + len(offsets) + int(tall[~good].sum()) + int(count[~good].sum())
        return positions * (4 + itemsize) + 4 * (words + positions // 32 + 5)

    def pack(self, pattern, rows):
        height = self.slots
        row, block, which, offsets, nd, count, tall, good, size = survey(pattern, height)
        start = starts_of(size)
        positions = int(start[-1])
        local = row % height
        number = np.arange(len(row), dtype=np.int64)
        on_diagonal = good[block]
        step = (local // 16) * nd[block] + which - starts_of(nd)[block]
        place = start[block] + np.where(on_diagonal, step * 16 + local % 16, number - starts_of(count)[block])
        entries = np.full(positions, -1, np.int32)
        entries[place] = number
        bits = np.zeros((positions // 32 + 1) * 32, np.uint8)
        bits[place] = 1
        masks = np.packbits(bits, bitorder="little").view(np.int32).copy()
        heads = np.stack(
            [
                start[:-1],
                np.where(good, nd, 0),
                np.where(good, starts_of(nd * good)[:-1], starts_of(tall * ~good)[:-1]),
                starts_of(count * ~good)[:-1],
            ],
            axis=1,
        )
        arrays = {
            "heads": closed(heads.ravel()),
            "offsets": closed(offsets),
            "masks": masks,
            "lengths": closed(pattern.lengths[np.repeat(~good, tall)]),
            "columns": closed(pattern.indices[~on_diagonal]),
        }
        work = np.where(good, size, 8 * count) + 2 * tall
        return Part(arrays, entries, work, sizes={"row_count": int(pattern.rows)})


class Proposed(Direct):
    def plans(self, task):
        if task.target.is_gpu or task.limits.arch not in ARCHS:
            raise Refusal("needs a CPU with AVX-512")
        if task.dtype != np.float32 or task.k != 1 or not task.is_sum_product or task.epilogue is not None:
            raise Refusal("only the plain float32 product with one column")
        variants = ((512, 0), (512, 2048), (512, 1024), (512, 4096), (1024, 0), (256, 512))
        return [Plan(self.name, Settings(prefetch=ahead), Tiling(slots)) for slots, ahead in variants]

    def require_fit(self, task, plan):
        if plan.reorder:
            raise Refusal("the rows must keep their order")
        super().require_fit(task, plan)

    def formats(self, plan):
        return [BlockDiagonals(plan.schedule.slots)]

    def write_block(self, frame, plan, target):
        source = SOURCE.replace("@HEIGHT@", str(plan.schedule.slots))
        source = source.replace("@AHEAD@", str(plan.representation["prefetch"]))
        kernel = Intrinsic("bd_block", source)
        arrays = [frame.array(name) for name in ("heads", "offsets", "masks", "lengths", "columns")]
        emit.do(
            kernel(
                "void",
                *arrays,
                frame.values,
                tirx.address_of(frame.X[0, 0]),
                tirx.address_of(frame.Y[0, 0]),
                frame.block,
                frame.size("row_count"),
                frame.width,
                frame.tile,
                frame.alpha,
                frame.beta,
            )
        )


Proposed.name = "masked_block_diagonals_avx512_4c02a42f"
Proposed.is_model_written = True
