"""The fused attention kernels. `tables.py` explains tiles, quads, blocks, slots and patterns.

An item of work is one block of one head of one sample. All scratch is float32:

    keys, values   slot    -> [ channel 0 .. width )    the block's keys, copied once
    queries        lane    -> [ channel 0 .. width )    one tile
    columns        channel -> [ lane 0 .. LANES )       the same, transposed
    weights        key     -> [ lane 0 .. LANES )       the tile's scores, then its attention weights

With a query in each lane, the softmax needs no sum across lanes. Values are mixed with the channels in the
lanes, a quad at a time, which passes over most keys that lie outside a window. Only one tile's weights exist at
a time, and the backward pass computes them again. Items write to separate memory, and what they share is added
up afterwards in a fixed order, so results do not depend on the threads.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from monai_dilated.attention.cpu.launch import THREADS, inlined, kernel
from monai_dilated.attention.cpu.tables import KEYS_AT_ONCE, QUAD, Tables
from monai_dilated.attention.cpu.vectors import (
    LANES,
    Vector,
    accumulate,
    at,
    exp2,
    fma,
    load,
    load_columns,
    maximum,
    prefetch,
    read,
    splat,
    store,
    store_each,
    take_next,
    weighted_sum,
    where,
    write,
)

CHANNEL_STEP = 2 * LANES  # rows are padded to a multiple of this
LOG2_E = math.log2(math.e)  # scores are kept in base 2


class Rows(NamedTuple):
    """A tensor (batch, token, head, channel) with contiguous channels. Strides count elements."""

    address: int
    batch_stride: int
    token_stride: int
    head_stride: int
    bfloat16: bool


class Problem(NamedTuple):
    q: Rows
    k: Rows
    v: Rows
    bias: ndarray  # (heads x rows x LANES), in base 2
    heads: int
    head_dim: int
    width: int  # head_dim, padded
    scale: float


class Scratch(NamedTuple):
    keys: ndarray
    values: ndarray
    queries: ndarray
    columns: ndarray
    weights: ndarray
    mixed: ndarray  # like queries
    factors: ndarray  # (LANES)
    grad_out: ndarray  # like queries
    grad_scores: ndarray  # like weights
    grad_keys: ndarray
    grad_values: ndarray


class KeyGradient(NamedTuple):
    rows: Rows
    shares: ndarray  # (batch x heads x shares x width)
    factor: float


class Gradients(NamedTuple):
    out: Rows
    q: Rows
    k: KeyGradient
    v: KeyGradient
    bias: ndarray  # (items x rows x LANES)


@inlined
def place_of(p: Problem, t: Tables, item: int) -> tuple[int, int, int]:
    """An item's sample, block and head."""
    return item // p.heads // t.blocks, item // p.heads % t.blocks, item % p.heads


@inlined
def gather(rows: Rows, batch: int, head: int, tokens: ndarray, first: int, count: int, width: int, to: ndarray) -> None:
    """Copy the rows of `tokens[first : first + count]`; zeros stand in for -1."""
    base = batch * rows.batch_stride + head * rows.head_stride
    for row in range(count):
        token = at(tokens, first + row)
        for c in range(0, width, LANES):
            vector = read(rows.address, base + token * rows.token_stride + c, rows.bfloat16) if token >= 0 else splat(0)
            store(to, row * width + c, vector)


@inlined
def prefetch_next_tile(rows: Rows, t: Tables, batch: int, head: int, tile: int, width: int) -> None:
    """A tile's rows lie too far apart for the processor to foresee them."""
    base = batch * rows.batch_stride + head * rows.head_stride
    for i in range((tile + 1) * LANES, min((tile + 2) * LANES, len(t.tile_tokens))):
        for c in range(0, width, LANES):
            prefetch(rows.address, base + at(t.tile_tokens, i) * rows.token_stride + c, rows.bfloat16)


@inlined
def prefetch_block(p: Problem, t: Tables, item: int, part: int, parts: int) -> None:
    """One of `parts` of an item's keys and values, so that they arrive while the item before is worked on."""
    batch, block, head = place_of(p, t, item)
    k, v = batch * p.k.batch_stride + head * p.k.head_stride, batch * p.v.batch_stride + head * p.v.head_stride
    for slot in range(t.slots * part // parts, t.slots * (part + 1) // parts):
        token = at(t.block_tokens, block * t.slots + slot)
        for c in range(0, p.width, LANES):
            prefetch(p.k.address, k + token * p.k.token_stride + c, p.k.bfloat16)
            prefetch(p.v.address, v + token * p.v.token_stride + c, p.v.bfloat16)


@inlined
def scatter_mixed(s: Scratch, t: Tables, tile: int, width: int, to: Rows, batch: int, head: int) -> None:
    """Write each query's row of `s.mixed`, times its factor."""
    base = batch * to.batch_stride + head * to.head_stride
    for lane in range(LANES):
        token = at(t.tile_tokens, tile * LANES + lane)
        if token >= 0:
            for c in range(0, width, LANES):
                vector = load(s.mixed, lane * width + c) * splat(s.factors[lane])
                write(to.address, base + token * to.token_stride + c, to.bfloat16, vector)


@inlined
def score_keys(p: Problem, t: Tables, tile: int, rows: ndarray, keys: ndarray, columns: ndarray, to: ndarray) -> None:
    """`to[key] = rows . keys[key]`, for each key of the tile."""
    for c in range(0, p.width, LANES):
        store_each(columns, c * LANES, LANES, load_columns(rows, c, p.width))
    pattern, slot, w = at(t.tile_pattern, tile), at(t.tile_slot, tile), p.width
    first, slots, zero = at(t.key_starts, pattern), t.key_slot, splat(0)
    for i in range(first, at(t.key_starts, pattern + 1), KEYS_AT_ONCE):
        # fmt: off
        starts = (at(slots, i) * w, at(slots, i + 1) * w, at(slots, i + 2) * w, at(slots, i + 3) * w,
                  at(slots, i + 4) * w, at(slots, i + 5) * w, at(slots, i + 6) * w, at(slots, i + 7) * w,
                  at(slots, i + 8) * w, at(slots, i + 9) * w)
        # fmt: on
        sums = (zero, zero, zero, zero, zero, zero, zero, zero, zero, zero)
        for c in range(p.head_dim):
            sums = accumulate(sums, keys, starts, slot * w + c, load(columns, c * LANES))
        store_each(to, (i - first) * LANES, LANES, sums)


@inlined
def keys_of(t: Tables, tile: int) -> tuple[int, int]:
    """Where the tile's keys start in the tables, and how many there are."""
    pattern = at(t.tile_pattern, tile)
    return at(t.key_starts, pattern), at(t.key_starts, pattern + 1) - at(t.key_starts, pattern)


@inlined
def softmax_in_place(p: Problem, t: Tables, tile: int, head: int, scores: ndarray) -> Vector:
    """Turn raw scores into weights that are not yet normalised, and return the factor that normalises them."""
    first, count = keys_of(t, tile)
    scale, bias_base = splat(p.scale * LOG2_E), head * len(t.bias_index)
    peak = splat(-3e38)  # finite, so that a lane with no query gets weights of 0 and not NaN
    for key in range(count):
        bias = load(p.bias, bias_base + at(t.key_bias, first + key) * LANES)
        score = where(at(t.key_lanes, first + key), fma(load(scores, key * LANES), scale, bias), splat(-math.inf))
        store(scores, key * LANES, score)
        peak = maximum(score, peak)
    total = splat(1e-30)
    for key in range(count):
        weight = exp2(load(scores, key * LANES) - peak)
        store(scores, key * LANES, weight)
        total = total + weight
    return splat(1) / total


@inlined
def mix_values(t: Tables, tile: int, width: int, weights: ndarray, values: ndarray, to: ndarray) -> None:
    """`to[lane] = sum(weights[key, lane] * values[key])` over the tile's keys."""
    slot, zero = at(t.tile_slot, tile), splat(0)
    for lane in range(0, LANES, QUAD):
        quad = (at(t.tile_pattern, tile) * LANES + lane) // QUAD
        for c in range(0, width, CHANNEL_STEP):
            low = high = (zero, zero, zero, zero)
            for i in range(at(t.quad_starts, quad), at(t.quad_starts, quad + 1)):
                weight, row = at(t.quad_key, i) * LANES + lane, (slot + at(t.quad_slot, i)) * width + c
                low = accumulate(low, weights, (0, 1, 2, 3), weight, load(values, row))
                high = accumulate(high, weights, (0, 1, 2, 3), weight, load(values, row + LANES))
            store_each(to, lane * width + c, width, low)
            store_each(to, lane * width + c + LANES, width, high)


@inlined
def load_quad(rows: ndarray, index: int, width: int) -> tuple[Vector, ...]:
    return load(rows, index), load(rows, index + width), load(rows, index + 2 * width), load(rows, index + 3 * width)


@inlined
def spread_to_keys(t: Tables, tile: int, width: int, weights: ndarray, rows: ndarray, to: ndarray) -> None:
    """`to[key] += sum(weights[key, lane] * rows[lane])` over the lanes: the transpose of `mix_values`."""
    slot = at(t.tile_slot, tile)
    for lane in range(0, LANES, QUAD):
        quad = (at(t.tile_pattern, tile) * LANES + lane) // QUAD
        for c in range(0, width, CHANNEL_STEP):
            low, high = load_quad(rows, lane * width + c, width), load_quad(rows, lane * width + c + LANES, width)
            for i in range(at(t.quad_starts, quad), at(t.quad_starts, quad + 1)):
                weight, row = at(t.quad_key, i) * LANES + lane, (slot + at(t.quad_slot, i)) * width + c
                sums = (
                    weighted_sum(load(to, row), weights, weight, low),
                    weighted_sum(load(to, row + LANES), weights, weight, high),
                )
                store_each(to, row, LANES, sums)


@inlined
def softmax_gradient(t: Tables, tile: int, s: Scratch, factor: Vector, grad_bias: ndarray, base: int) -> None:
    """Normalise the weights, turn their gradient into that of the scores, and add that to the bias's."""
    first, count = keys_of(t, tile)
    mean = splat(0)
    for key in range(count):
        weight = load(s.weights, key * LANES) * factor
        store(s.weights, key * LANES, weight)
        mean = fma(weight, load(s.grad_scores, key * LANES), mean)
    for key in range(count):
        grad = load(s.weights, key * LANES) * (load(s.grad_scores, key * LANES) - mean)
        store(s.grad_scores, key * LANES, grad)
        row = base + at(t.key_bias, first + key) * LANES
        store(grad_bias, row, load(grad_bias, row) + grad)


@inlined
def clear(array: ndarray, item: int, length: int) -> None:
    for i in range(item * length, (item + 1) * length, LANES):
        store(array, i, splat(0))


@inlined
def open_block(p: Problem, t: Tables, s: Scratch, item: int) -> tuple[int, int, int]:
    """Copy an item's keys and values to the scratch, and return its sample, block and head."""
    batch, block, head = place_of(p, t, item)
    gather(p.k, batch, head, t.block_tokens, block * t.slots, t.slots, p.width, s.keys)
    gather(p.v, batch, head, t.block_tokens, block * t.slots, t.slots, p.width, s.values)
    return batch, block, head


@inlined
def weigh_tile(p: Problem, t: Tables, s: Scratch, batch: int, head: int, tile: int) -> Vector:
    """Fill `s.queries` and `s.weights`, and return the factor that normalises the weights."""
    prefetch_next_tile(p.q, t, batch, head, tile, p.width)
    gather(p.q, batch, head, t.tile_tokens, tile * LANES, LANES, p.width, s.queries)
    score_keys(p, t, tile, s.queries, s.keys, s.columns, s.weights)
    return softmax_in_place(p, t, tile, head, s.weights)


@kernel
def forward(counter: ndarray, items: int, p: Problem, t: Tables, s: Scratch, out: Rows) -> None:
    for _ in range(items):
        item = take_next(counter)
        if item >= items:
            return
        batch, block, head = open_block(p, t, s, item)
        first, end = at(t.tile_starts, block), at(t.tile_starts, block + 1)
        for tile in range(first, end):
            prefetch_block(p, t, item + counter[THREADS], tile - first, end - first)
            prefetch_next_tile(out, t, batch, head, tile, p.width)
            store(s.factors, 0, weigh_tile(p, t, s, batch, head, tile))
            mix_values(t, tile, p.width, s.weights, s.values, s.mixed)
            scatter_mixed(s, t, tile, p.width, out, batch, head)


@inlined
def deliver(p: Problem, t: Tables, sums: ndarray, batch: int, block: int, head: int, to: KeyGradient) -> None:
    """Write a block's sums: to the gradient where no other block holds the token, or else to its shares."""
    base = batch * to.rows.batch_stride + head * to.rows.head_stride
    first_share = (batch * p.heads + head) * at(t.share_starts, len(t.shared_tokens))
    for slot in range(t.slots):
        token, share = at(t.block_tokens, block * t.slots + slot), at(t.slot_share, block * t.slots + slot)
        for c in range(0, p.width, LANES):
            vector = load(sums, slot * p.width + c) * splat(to.factor)
            if share >= 0:
                store(to.shares, (first_share + share) * p.width + c, vector)
            elif token >= 0:
                write(to.rows.address, base + token * to.rows.token_stride + c, to.rows.bfloat16, vector)


@kernel
def backward(counter: ndarray, items: int, p: Problem, t: Tables, s: Scratch, g: Gradients) -> None:
    store(s.factors, 0, splat(p.scale))
    for _ in range(items):
        item = take_next(counter)
        if item >= items:
            return
        batch, block, head = open_block(p, t, s, item)
        clear(s.grad_keys, 0, t.slots * p.width)
        clear(s.grad_values, 0, t.slots * p.width)
        clear(g.bias, item, len(t.bias_index))
        for tile in range(at(t.tile_starts, block), at(t.tile_starts, block + 1)):
            prefetch_next_tile(g.out, t, batch, head, tile, p.width)
            prefetch_next_tile(g.q, t, batch, head, tile, p.width)
            factor = weigh_tile(p, t, s, batch, head, tile)
            gather(g.out, batch, head, t.tile_tokens, tile * LANES, LANES, p.width, s.grad_out)
            score_keys(p, t, tile, s.grad_out, s.values, s.columns, s.grad_scores)
            softmax_gradient(t, tile, s, factor, g.bias, item * len(t.bias_index))
            spread_to_keys(t, tile, p.width, s.weights, s.grad_out, s.grad_values)
            spread_to_keys(t, tile, p.width, s.grad_scores, s.queries, s.grad_keys)
            mix_values(t, tile, p.width, s.grad_scores, s.keys, s.mixed)
            scatter_mixed(s, t, tile, p.width, g.q, batch, head)
        deliver(p, t, s.grad_keys, batch, block, head, g.k)
        deliver(p, t, s.grad_values, batch, block, head, g.v)


@kernel
def add_shares(counter: ndarray, items: int, p: Problem, t: Tables, g: Gradients) -> None:
    """Finish the gradients of the shared tokens. An item is k or v, of one head of one sample."""
    for _ in range(items):
        item = take_next(counter)
        if item >= items:
            return
        to, owner = g.v if item % 2 else g.k, item // 2
        base = owner // p.heads * to.rows.batch_stride + owner % p.heads * to.rows.head_stride
        first_share = owner * at(t.share_starts, len(t.shared_tokens))
        for i in range(len(t.shared_tokens)):
            for c in range(0, p.width, LANES):
                total = splat(0)
                for share in range(at(t.share_starts, i), at(t.share_starts, i + 1)):
                    total = total + load(to.shares, (first_share + share) * p.width + c)
                write(
                    to.rows.address, base + at(t.shared_tokens, i) * to.rows.token_stride + c, to.rows.bfloat16, total
                )
