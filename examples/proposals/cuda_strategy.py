# Model-written strategy, proposed by Claude.
#
# The best kernel is bound by a chain of dependent L2 trips (starts, columns, several rounds of X, rows), by
# uneven lanes and by select overhead. I cut the rows into masked panels of variable height by dynamic
# programming, and cut each panel into slots of exactly E columns at computable addresses, with E chosen so
# that the grid is one balanced wave of large blocks of consecutive rows (good L1 reuse of X). The code is
# straight-line: column/mask words, output descriptors and values (cp.async to shared) are all requested at
# once, then a deep window of X gathers feeds predicated FMAs, and one barrier precedes a fixed-order
# reduction in shared memory.

from dataclasses import dataclass

import numpy as np
from tvm import tirx

from sdtvm.strategy import Direct, Format, Hardware, Intrinsic, Part, Plan, Refusal, Settings, Tiling, emit

CHUNK = 240


def cdiv(a, b):
    return -(-a // b)


def analyse(pattern, rows, height):
    # Entries sorted by (column, repeat, row), and the union size of every short run of rows.
    n = len(rows)
    if n == 0 or pattern.cols == 0 or pattern.nnz == 0:
        raise Refusal("the matrix has 0 entries")
    if pattern.cols >= 1 << 23:
        raise Refusal(f"{pattern.cols} columns do not fit 23 bits")
    entries = np.asarray(pattern.entries_of(rows))
    if len(entries) == 0:
        raise Refusal("the rows have 0 entries")
    row = np.repeat(np.arange(n, dtype=np.int64), pattern.lengths[rows])
    col = pattern.indices[entries].astype(np.int64)
    order = np.argsort(col, kind="stable")
    entries, row, col = entries[order], row[order], col[order]
    index = np.arange(len(col), dtype=np.int64)
    fresh = np.append(True, (col[1:] != col[:-1]) | (row[1:] != row[:-1]))
    repeat = index - np.maximum.accumulate(np.where(fresh, index, 0))
    key = col * (int(repeat.max()) + 1) + repeat
    if repeat.any():
        order = np.argsort(key, kind="stable")
        entries, row, col, key = entries[order], row[order], col[order], key[order]
    gap = np.append(height, np.where(key[1:] == key[:-1], row[1:] - row[:-1], height))
    padded = cdiv(n, CHUNK) * CHUNK
    news = [np.bincount(row[gap > j], minlength=padded + height)[j : j + padded] for j in range(height)]
    union = np.cumsum(np.stack(news), axis=0)
    return entries, row, col, key, union


def arrange(union, n, slots, steps):
    # Panels of consecutive rows that take the fewest slots, and the blocks that hold them.
    height, padded = union.shape
    longest = int(union[0].max())
    if longest > slots * steps:
        raise Refusal(f"a row of {longest} entries passes the {slots * steps} of a block")
    chunks = padded // CHUNK
    cost = np.maximum(1, cdiv(union, steps)) + 0.3 * union / steps
    cost = np.where(union > slots * steps, 1e12, cost).reshape(height, chunks, CHUNK)
    best = np.zeros((CHUNK + 1, chunks))
    pick = np.ones((CHUNK + 1, chunks), dtype=np.int64)
    for p in range(1, CHUNK + 1):
        h = np.arange(1, min(height, p) + 1)
        options = best[p - h] + cost[h - 1, :, p - h]
        best[p] = options.min(axis=0)
        pick[p] = options.argmin(axis=0) + 1
    is_start = np.zeros((chunks, CHUNK), dtype=bool)
    at = np.full(chunks, CHUNK, dtype=np.int64)
    while at.any():
        live = np.flatnonzero(at)
        at[live] -= pick[at[live], live]
        is_start[live, at[live]] = True
    starts = np.flatnonzero(is_start.ravel()[:n])
    bounds = np.append(starts, n)
    sizes = union[np.diff(bounds) - 1, starts]
    need = np.maximum(1, cdiv(sizes, steps))
    before = np.append(0, np.cumsum(need))
    following = (
        np.minimum(
            np.searchsorted(before, before[:-1] + slots, side="right"),
            np.searchsorted(bounds, starts + 2 * slots, side="right"),
        )
        - 1
    )
    cuts = [0]
    while cuts[-1] < len(starts):
        cuts.append(int(following[cuts[-1]]))
    return bounds, sizes, need, before, np.array(cuts, dtype=np.int64)


@dataclass(frozen=True)
class PanelSlots(Format):
    name = "panelslots"
    height: int = 4
    steps: int = 16

    def nbytes(self, pattern, rows, itemsize):
        union = analyse(pattern, rows, self.height)[-1]
        cuts = arrange(union, len(rows), self.slots, self.steps)[-1]
        total = (len(cuts) - 1) * self.slots
        cells = total * 4 * cdiv(self.steps * self.height, 4)
        if cells >= 1 << 30:
            raise Refusal(f"{cells} cells are too many")
        return cells * (4 + itemsize) + total * 16 * (cdiv(self.steps, 4) + 1)

    def pack(self, pattern, rows):
        S, H, E = self.slots, self.height, self.steps
        W, Q, n = cdiv(E, 4), cdiv(E * H, 4), len(rows)
        entries, row, col, key, union = analyse(pattern, rows, H)
        bounds, sizes, need, before, cuts = arrange(union, n, S, E)
        count = len(cuts) - 1
        block_of = np.repeat(np.arange(count), np.diff(cuts))
        first = before[:-1] - before[cuts[block_of]]
        group_of = np.repeat(np.arange(len(need)), np.diff(bounds))
        fellow_of = np.arange(n) - bounds[group_of]

        group, fellow = group_of[row], fellow_of[row]
        is_new = np.append(True, (key[1:] != key[:-1]) | (group[1:] != group[:-1]))
        item = np.cumsum(is_new) - 1
        owner = group[is_new]
        order = np.argsort(owner, kind="stable")
        rank = np.empty(len(owner), dtype=np.int64)
        rank[order] = np.arange(len(owner)) - np.append(0, np.cumsum(sizes))[owner[order]]
        slot = block_of[owner] * S + first[owner] + rank % need[owner]
        step = rank // need[owner]
        mask = np.bincount(item, weights=np.left_shift(1, fellow), minlength=len(owner)).astype(np.int64)
        words = np.zeros(count * S * W * 4, dtype=np.int32)
        words[(((slot // 4) * W + step // 4) * 4 + slot % 4) * 4 + step % 4] = col[is_new] * 256 + mask
        cell, home = step[item] * H + fellow, slot[item]
        places = np.full(count * S * Q * 4, -1, dtype=np.int32)
        places[(((home // 4) * Q + cell // 4) * 4 + home % 4) * 4 + cell % 4] = entries

        row_block, row_need = block_of[group_of], need[group_of]
        order = np.lexsort((-row_need, row_block))
        turn = np.empty(n, dtype=np.int64)
        turn[order] = np.arange(n) - bounds[cuts[row_block[order]]]
        second = turn // S
        writer = row_block * S + np.where(second > 0, 2 * S - 1 - turn, turn)
        outs = np.full((count * S, 2, 2), -1, dtype=np.int32)
        outs[writer, second, 0] = rows
        outs[writer, second, 1] = (first[group_of] * H + fellow_of) * 8 + row_need * 65536
        return Part({"words": words, "outs": outs.ravel()}, places, np.full(count, S * E, dtype=np.int64))


COMMON = """
__forceinline__ __device__ uint4 ps_words(const uint4* p) {
  uint4 r;
  asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "l"(p));
  return r;
}
__forceinline__ __device__ void ps_copy(unsigned to, const float4* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(to), "l"(from) : "memory");
}
__forceinline__ __device__ void ps_wait() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncwarp();
}
__forceinline__ __device__ const char* ps_pin(const char* p) {
  asm("" : "+l"(p));
  return p;
}
__forceinline__ __device__ void ps_fold(float4& t, float a, const float4& x, unsigned bit) {
  asm("{ .reg .pred p; setp.ne.u32 p, %9, 0; @p fma.rn.f32 %0, %4, %5, %0; @p fma.rn.f32 %1, %4, %6, %1; @p fma.rn.f32 %2, %4, %7, %2; @p fma.rn.f32 %3, %4, %8, %3; }"
      : "+f"(t.x), "+f"(t.y), "+f"(t.z), "+f"(t.w)
      : "f"(a), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w), "r"(bit));
}
__forceinline__ __device__ float4 ps_add(float4 a, float4 b) {
  return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}
__forceinline__ __device__ float4 ps_sum(const float4* p, int n) {
  const float4 zero = make_float4(0.f, 0.f, 0.f, 0.f);
  float4 s = p[0];
  p += STRIDE;
  n -= 1;
  #pragma unroll 1
  for (; n >= 8; n -= 8, p += 8 * STRIDE) {
    float4 a = p[0], b = p[STRIDE], c = p[2 * STRIDE], d = p[3 * STRIDE];
    float4 e = p[4 * STRIDE], f = p[5 * STRIDE], g = p[6 * STRIDE], h = p[7 * STRIDE];
    s = ps_add(s, ps_add(ps_add(ps_add(a, b), ps_add(c, d)), ps_add(ps_add(e, f), ps_add(g, h))));
  }
  #pragma unroll 1
  for (; n > 0; n -= 4, p += 4 * STRIDE) {
    float4 a = p[0], b = zero, c = zero, d = zero;
    if (n > 1) b = p[STRIDE];
    if (n > 2) c = p[2 * STRIDE];
    if (n > 3) d = p[3 * STRIDE];
    s = ps_add(ps_add(s, a), ps_add(ps_add(b, c), d));
  }
  return s;
}
"""

WIDE = """
__forceinline__ __device__ float4 ps_gather(const char* x, unsigned w, unsigned pitch) {
  float4 r;
  const char* p = x + (unsigned long long)(w >> 8) * pitch;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4]; }"
      : "=f"(r.x), "=f"(r.y), "=f"(r.z), "=f"(r.w) : "l"(p), "r"(w));
  return r;
}
__forceinline__ __device__ void ps_store(float* y, float4 s, float alpha, float beta) {
  s.x *= alpha; s.y *= alpha; s.z *= alpha; s.w *= alpha;
  if (beta != 0.f) {
    float4 o = *(const float4*)y;
    s.x += beta * o.x; s.y += beta * o.y; s.z += beta * o.z; s.w += beta * o.w;
  }
  *(float4*)y = s;
}
"""

NARROW = """
__forceinline__ __device__ float4 ps_gather(const char* x, unsigned w, unsigned pitch) {
  float4 r = make_float4(0.f, 0.f, 0.f, 0.f);
  if (w != 0u) r.x = *(const float*)(x + (unsigned long long)(w >> 8) * pitch);
  return r;
}
__forceinline__ __device__ void ps_store(float* y, float4 s, float alpha, float beta) {
  float r = alpha * s.x;
  if (beta != 0.f) r += beta * y[0];
  y[0] = r;
}
"""


def source(S, H, E, depth, V):
    W, Q, D = cdiv(E, 4), cdiv(E * H, 4), min(depth, E)
    out = [COMMON.replace("STRIDE", str(H * 8)), WIDE if V == 4 else NARROW]
    add = out.append

    def word(e):
        return "w" + str(e // 4) + "." + "xyzw"[e % 4]

    def gather(e):
        add(f"const float4 x{e} = ps_gather(xp, {word(e)}, pitch);")

    add("__forceinline__ __device__ void ps_block(const void* words, const void* outs, const void* vals,")
    add(
        "    const void* X, void* Y, float alpha, float beta, int width, int block, int tile, int slot, int lane) {"
    )
    add(f"__shared__ float4 ps_room[{S * H * 8}];")
    add("const unsigned sub = (unsigned)slot & 3u, local = (unsigned)slot >> 2;")
    add(f"const unsigned warp = (unsigned)block * {S // 4}u + local, id = sub * 8u + (unsigned)lane;")
    add(f"const uint4* wp = (const uint4*)words + (warp * {W * 4}u + sub);")
    for j in range(W):
        add(f"const uint4 w{j} = ps_words(wp + {4 * j});")
    add(f"float4* own = ps_room + local * {H * 32}u;")
    add("const unsigned to = (unsigned)__cvta_generic_to_shared(own + id);")
    add(f"const float4* vp = (const float4*)vals + (warp * {Q * 4}u + id);")
    for j in range(0, 4 * Q, 32):
        guard = "" if j + 32 <= 4 * Q else f"if (id < {4 * Q - j}u) "
        add(f"{guard}ps_copy(to + {j * 16}u, vp + {j});")
    add("const uint4 o = ps_words((const uint4*)outs + (warp * 4u + sub));")
    add(f"const int column = (tile * 8 + lane) * {V};")
    add(f"const char* xp = ps_pin((const char*)((const float*)X + (column < width ? column : width - {V})));")
    add("const unsigned pitch = (unsigned)width * 4u;")
    for e in range(D):
        gather(e)
    for h in range(H):
        add(f"float4 t{h} = make_float4(0.f, 0.f, 0.f, 0.f);")
    add("ps_wait();")
    for e in range(E):
        for h in range(H):
            q, c = divmod(e * H + h, 4)
            if c == 0:
                add(f"const float4 a{q} = own[sub + {4 * q}u];")
            part = "xyzw"[c]
            add(f"ps_fold(t{h}, a{q}.{part}, x{e}, {word(e)} & {1 << h}u);")
        if e + D < E:
            gather(e + D)
    add("__syncwarp();")
    for h in range(H):
        add(f"ps_room[slot * {H * 8} + lane + {h * 8}] = t{h};")
    add("__syncthreads();")
    add("unsigned row = o.x, info = o.y, later = o.z;")
    add("#pragma unroll 1")
    add("while ((int)row >= 0 && column < width) {")
    add("  const float4 s = ps_sum(ps_room + (info & 65535u) + lane, (int)(info >> 16));")
    add("  ps_store((float*)Y + ((unsigned long long)row * (unsigned)width + column), s, alpha, beta);")
    add("  row = later; info = o.w; later = 0xffffffffu;")
    add("}")
    add("}")
    add("")
    return chr(10).join(out)


# height, slots, blocks for each multiprocessor, gathers in flight, registers
VARIANTS = (
    (4, 64, 1, 14, 128),
    (3, 64, 1, 12, 128),
    (6, 64, 1, 12, 128),
    (3, 128, 1, 6, 64),
    (4, 64, 1, 8, 128),
    (5, 64, 1, 12, 128),
    (3, 64, 2, 6, 64),
)


class Proposed(Direct):
    def plans(self, task):
        if not task.target.is_gpu or task.target.capability < 80:
            raise Refusal("it needs a GPU of capability 80 or more")
        if task.dtype != np.dtype("float32") or not task.is_sum_product or task.epilogue is not None:
            raise Refusal("it handles only the plain product in float32")
        if task.k % 4:
            raise Refusal(f"a width of {task.k} is no multiple of 4")
        pattern = task.pattern
        rows = np.arange(pattern.rows, dtype=np.int32)
        unions, found = {}, []
        for height, slots, waves, depth, registers in VARIANTS:
            if height not in unions:
                unions[height] = analyse(pattern, rows, height)[-1]
            most = max(1, task.limits.multiprocessors) * waves
            least = max(4, cdiv(int(pattern.max_length), slots))
            if least > 32:
                continue
            chosen = max(least, 12)
            for steps in range(max(least, cdiv(int(pattern.nnz), height * slots * most)), 33):
                if len(arrange(unions[height], len(rows), slots, steps)[-1]) - 1 <= most:
                    chosen = steps
                    break
            settings = Settings(height=height, steps=int(chosen), depth=depth)
            found.append(Plan(self.name, settings, Tiling(slots, 8, 4, 1), Hardware(max_registers=registers)))
        if not found:
            raise Refusal(f"a row of {pattern.max_length} entries is too long")
        return found

    def require_fit(self, task, plan):
        if plan.reorder or task.epilogue is not None:
            raise Refusal("it stores by itself, with no reordering and no epilogue")
        super().require_fit(task, plan)

    def formats(self, plan):
        return [PanelSlots(plan.schedule.slots, plan.representation.height, plan.representation.steps)]

    def write_block(self, frame, plan, target):
        settings = plan.representation
        code = source(
            plan.schedule.slots, settings.height, settings.steps, settings.depth, plan.schedule.vector
        )
        run = Intrinsic("ps_block", code)
        emit.do(
            run(
                "void",
                frame.array("words"),
                frame.array("outs"),
                frame.values,
                tirx.address_of(frame.X[0, 0]),
                tirx.address_of(frame.Y[0, 0]),
                frame.alpha,
                frame.beta,
                frame.width,
                frame.block,
                frame.tile,
                frame.slot,
                frame.column_lane,
            )
        )


Proposed.name = "one_wave_panel_slots_28380562"
Proposed.is_model_written = True
