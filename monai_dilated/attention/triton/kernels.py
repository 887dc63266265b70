"""The Triton kernels. A program takes one tile of queries of one head, and walks over the tile's halo of keys.

Every input counts as three axes. A tile is `EDGES` queries and its halo `HALOS` keys, both flattened with the last
axis fastest, so that the scores are ordinary matrix products on tensor cores. `table` has a row for each query of each
tile of each axis, one axis after another:

    token of the query (-1 for padding) | first key of the halo in its window | last | bias index of the halo's first
    key | token of the halo's first key | of its last

Tokens and bias indices are multiplied by their axis's stride, so those of the three axes add up.
"""

import triton
import triton.language as tl

COLUMNS = tl.constexpr(6)
LOG2_E = tl.constexpr(1.4426950408889634)
_UNSPECIALISED = ("heads", "tokens", "tiles0", "tiles1", "tiles2", "step0", "step1", "step2")


@triton.jit
def _coordinates(index, SIZES: tl.constexpr):
    return index // (SIZES[1] * SIZES[2]), index // SIZES[2] % SIZES[1], index % SIZES[2]


@triton.jit
def _axis(table, tile, lane, EDGE: tl.constexpr):
    first = table + tile * (EDGE * COLUMNS)
    row = first + lane * COLUMNS
    return tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3), tl.load(first + 4), tl.load(first + 5)


@triton.jit
def _locate(table, heads, tiles0, tiles1, tiles2, EDGES: tl.constexpr):
    """This program's item and head, the tokens of its queries, which of them are real, and each axis's columns."""
    program = tl.program_id(0)
    tile = program // heads
    lane0, lane1, lane2 = _coordinates(tl.arange(0, EDGES[0] * EDGES[1] * EDGES[2]), EDGES)
    table1 = table + tiles0 * (EDGES[0] * COLUMNS)
    table2 = table1 + tiles1 * (EDGES[1] * COLUMNS)
    a = _axis(table, tile // (tiles1 * tiles2) % tiles0, lane0, EDGES[0])
    b = _axis(table1, tile // tiles2 % tiles1, lane1, EDGES[1])
    c = _axis(table2, tile % tiles2, lane2, EDGES[2])
    item = (tile // (tiles0 * tiles1 * tiles2)).to(tl.int64)
    return item, (program % heads).to(tl.int64), (a[0] + b[0] + c[0]).to(tl.int64), (a[0] | b[0] | c[0]) >= 0, a, b, c


@triton.jit
def _within(axis, j):
    return (j[None, :] >= axis[1][:, None]) & (j[None, :] <= axis[2][:, None])


@triton.jit
def _keys(first, a, b, c, step0, step1, step2, HALOS: tl.constexpr, OFFSETS: tl.constexpr, KEYS: tl.constexpr):
    """For `KEYS` keys of the halo: their tokens; and per query, whether it attends to them, and their bias index."""
    j0, j1, j2 = _coordinates(first + tl.arange(0, KEYS), HALOS)
    token = (
        tl.minimum(a[4] + j0 * step0, a[5]) + tl.minimum(b[4] + j1 * step1, b[5]) + tl.minimum(c[4] + j2 * step2, c[5])
    )
    attends = _within(a, j0)
    if HALOS[1] > 1:
        attends = attends & _within(b, j1)
    if HALOS[2] > 1:
        attends = attends & _within(c, j2)
    index = (a[3] + b[3] + c[3])[:, None] + ((j0 * OFFSETS[1] + j1) * OFFSETS[2] + j2)[None, :]
    return token.to(tl.int64), attends, index


@triton.jit
def _rows(offsets, wanted, HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr):
    """The offsets and the mask of some tokens' channels."""
    channel = tl.arange(0, WIDTH)[None, :]
    return offsets[:, None] + channel, wanted[:, None] & (channel < HEAD_DIM)


@triton.jit
def _dot(x, y):
    # Plain TF32 would keep three digits of float32.
    return tl.dot(x.to(y.dtype), y, input_precision="tf32x3")


@triton.jit
def _scores(queries, keys, bias, attends, index, scale):
    """To base 2."""
    scores = _dot(queries, tl.trans(keys)) * scale + tl.load(bias + index, attends, 0.0)
    return tl.where(attends, scores * LOG2_E, float("-inf"))


@triton.jit(do_not_specialize=_UNSPECIALISED)
def forward(
    q, k, v, bias, out, log_sums, table, scale, item_stride, token_stride, head_stride,
    heads, tokens, tiles0, tiles1, tiles2, step0, step1, step2,
    EDGES: tl.constexpr, HALOS: tl.constexpr, OFFSETS: tl.constexpr, KEYS: tl.constexpr,
    HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    item, head, token, real, a, b, c = _locate(table, heads, tiles0, tiles1, tiles2, EDGES)
    start = item * item_stride + head * head_stride
    bias += head * (OFFSETS[0] * OFFSETS[1] * OFFSETS[2])
    at, mask = _rows(start + token * token_stride, real, HEAD_DIM, WIDTH)
    queries = tl.load(q + at, mask, 0.0)

    # The running maximum starts finite: a query may attend to none of the first keys.
    top, total = tl.full(real.shape, -1e38, tl.float32), tl.zeros(real.shape, tl.float32)
    mixed = tl.zeros(queries.shape, tl.float32)
    for first in range(0, HALOS[0] * HALOS[1] * HALOS[2], KEYS):
        key_token, attends, index = _keys(first, a, b, c, step0, step1, step2, HALOS, OFFSETS, KEYS)
        key_at, key_mask = _rows(start + key_token * token_stride, tl.full([KEYS], 1, tl.int1), HEAD_DIM, WIDTH)
        scores = _scores(queries, tl.load(k + key_at, key_mask, 0.0), bias, attends, index, scale)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        mixed = mixed * fade[:, None] + _dot(weights, tl.load(v + key_at, key_mask, 0.0))
        top, total = higher, total * fade + tl.sum(weights, 1)

    row = (item * tokens + token) * heads + head
    tl.store(out + _rows(row * HEAD_DIM, real, HEAD_DIM, WIDTH)[0], mixed / total[:, None], mask)
    tl.store(log_sums + row, top + tl.log2(total), real)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def backward(
    q, k, v, bias, out, log_sums, grad, grad_q, grad_k, grad_v, grad_bias, table,
    scale, item_stride, token_stride, head_stride, heads, tokens, tiles0, tiles1, tiles2, step0, step1, step2,
    EDGES: tl.constexpr, HALOS: tl.constexpr, OFFSETS: tl.constexpr, KEYS: tl.constexpr,
    HEAD_DIM: tl.constexpr, WIDTH: tl.constexpr, BIAS_COPIES: tl.constexpr,
):  # fmt: skip
    """Halos overlap, so the gradients of keys, values and the bias are added atomically, in float32."""
    item, head, token, real, a, b, c = _locate(table, heads, tiles0, tiles1, tiles2, EDGES)
    start = item * item_stride + head * head_stride
    bias += head * (OFFSETS[0] * OFFSETS[1] * OFFSETS[2])
    grad_bias += (tl.program_id(0) // heads % BIAS_COPIES * heads + head) * (OFFSETS[0] * OFFSETS[1] * OFFSETS[2])
    at, mask = _rows(start + token * token_stride, real, HEAD_DIM, WIDTH)
    row = (item * tokens + token) * heads + head
    dense_at = _rows(row * HEAD_DIM, real, HEAD_DIM, WIDTH)[0]
    queries, grads = tl.load(q + at, mask, 0.0), tl.load(grad + dense_at, mask, 0.0)
    log_sum = tl.load(log_sums + row, real, float("inf"))
    mean = tl.sum(grads.to(tl.float32) * tl.load(out + dense_at, mask, 0.0).to(tl.float32), 1)

    by_query = tl.zeros(queries.shape, tl.float32)
    for first in range(0, HALOS[0] * HALOS[1] * HALOS[2], KEYS):
        key_token, attends, index = _keys(first, a, b, c, step0, step1, step2, HALOS, OFFSETS, KEYS)
        in_halo = first + tl.arange(0, KEYS) < HALOS[0] * HALOS[1] * HALOS[2]
        key_at, key_mask = _rows(start + key_token * token_stride, in_halo, HEAD_DIM, WIDTH)
        keys, values = tl.load(k + key_at, key_mask, 0.0), tl.load(v + key_at, key_mask, 0.0)
        weights = tl.exp2(_scores(queries, keys, bias, attends, index, scale) - log_sum[:, None])
        by_score = weights * (_dot(grads, tl.trans(values)) - mean[:, None])
        tl.atomic_add(grad_bias + index, by_score, attends & real[:, None], sem="relaxed")
        by_score = by_score.to(keys.dtype)
        by_query += _dot(by_score, keys)
        sum_at = _rows(((item * tokens + key_token) * heads + head) * HEAD_DIM, in_halo, HEAD_DIM, WIDTH)[0]
        tl.atomic_add(grad_k + sum_at, _dot(tl.trans(by_score), queries) * scale, key_mask, sem="relaxed")
        tl.atomic_add(grad_v + sum_at, _dot(tl.trans(weights.to(keys.dtype)), grads), key_mask, sem="relaxed")
    tl.store(grad_q + dense_at, by_query * scale, mask)


@triton.jit
def mark(flag):
    tl.store(flag, 1)
