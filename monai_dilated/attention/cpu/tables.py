"""The window rule as flat tables, so that the kernels know nothing of axes, dilation or borders.

A *tile* is `lanes` neighbouring queries, one per vector lane; four lanes in a row are a *quad*. A *block* is a
box of tiles, whose keys one thread copies into consecutive *slots*. Tiles that lie alike in their group share
a *pattern*: the list of their keys, relative to the tile's first slot.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from monai_dilated.attention.window import axis_tiles, tiling

QUAD = 4
KEYS_AT_ONCE = 10  # accumulators in the product of queries and keys: enough to hide latency, few enough for AVX2
BLOCK_QUERIES = 1024  # a block's keys and values then stay in the second-level cache


class Tables(NamedTuple):
    """Flat int32 arrays. One named `*_starts` holds the bounds of each owner's entries in the arrays below it."""

    block_tokens: np.ndarray  # (blocks x slots) the token in each slot, or -1
    tile_starts: np.ndarray  # by block
    tile_tokens: np.ndarray  # (tiles x lanes) the query in each lane, or -1
    tile_slot: np.ndarray
    tile_pattern: np.ndarray
    key_starts: np.ndarray  # by pattern; each has a multiple of KEYS_AT_ONCE keys
    key_slot: np.ndarray
    key_lanes: np.ndarray  # a bit for each lane that attends to the key
    key_bias: np.ndarray  # the key's row of `bias_index`
    quad_starts: np.ndarray  # by pattern and quad: the keys that any of its lanes attends to
    quad_key: np.ndarray  # the key's number in its pattern
    quad_slot: np.ndarray
    shared_tokens: np.ndarray  # the tokens that several blocks hold; each block has a *share* of their gradient
    share_starts: np.ndarray  # by shared token
    slot_share: np.ndarray  # (blocks x slots) the number of the slot's share, or -1
    bias_index: np.ndarray  # (rows x lanes) into a head's flattened bias
    blocks: int
    slots: int
    most_keys: int


class _Axis:
    """The tiles, patterns and blocks of one axis. `lane` is each vector lane's place in the tile."""

    def __init__(self, size: int, kernel: int, dilation: int, lane: np.ndarray, block_edge: float) -> None:
        tiles = axis_tiles(size, kernel, dilation, int(lane.max()) + 1)
        queries, real, keys, attends, bias_index = (x[tiles.real[:, 0]].numpy() for x in tiles)
        attends = attends & real[..., None]
        self.tokens = np.where(real, queries, -1)[:, lane]

        # A pattern is the bias index of the first query and key, and who attends to whom.
        described = np.column_stack([bias_index[:, 0, 0], attends.reshape(len(attends), -1)])
        _, examples, pattern = np.unique(described, axis=0, return_index=True, return_inverse=True)
        self.pattern = pattern.ravel()
        used = attends.any(axis=1)
        lane_bits = (attends[examples][:, lane] << np.arange(len(lane))[:, None]).sum(axis=1)
        self.key_lanes = [bits[used[tile]] for bits, tile in zip(lane_bits, examples)]
        offsets = [bias_index[tile, 0, used[tile]] for tile in examples]
        lowest, highest = min(o[0] for o in offsets), max(o[-1] for o in offsets)
        self.key_bias = [o - lowest for o in offsets]
        self.bias_index = (np.arange(lowest, highest + 1)[:, None] - lane).clip(0, 2 * kernel - 2)

        count = min(max(round(size / max(block_edge, 2 * kernel)), 1), len(queries))
        runs = np.array_split(np.arange(len(queries)), count)
        self.block = np.repeat(np.arange(count), [len(run) for run in runs])
        by_group = keys % dilation * size + keys  # sorted by this, the keys of a tile are consecutive
        members = [np.unique(by_group[run][used[run]]) for run in runs]
        self.slot = np.concatenate([np.searchsorted(m, by_group[run, 0]) for m, run in zip(members, runs)])
        self.block_tokens = np.full((count, max(map(len, members))), -1)
        for row, member in zip(self.block_tokens, members):
            row[: len(member)] = member % size


@lru_cache(maxsize=64)
def build_tables(sizes: tuple[int, ...], kernel: tuple[int, ...], dilation: tuple[int, ...], lanes: int) -> Tables:
    block_edge = BLOCK_QUERIES ** (1 / len(sizes))
    places = _lane_places(sizes, kernel, dilation, lanes)
    axes = [_Axis(*along, block_edge) for along in zip(sizes, kernel, dilation, places)]
    box = [axis.block_tokens.shape[1] for axis in axes]

    block_tokens = _combine([a.block_tokens for a in axes], sizes, outer=2).ravel()
    tile_block = _combine([a.block for a in axes], [len(a.block_tokens) for a in axes])
    by_block = np.argsort(tile_block, kind="stable")
    holders = np.bincount(block_tokens[block_tokens >= 0])
    shared = np.flatnonzero((block_tokens >= 0) & (holders[block_tokens] > 1))
    slot_share = np.full_like(block_tokens, -1)
    slot_share[shared[np.argsort(block_tokens[shared], kind="stable")]] = np.arange(len(shared))

    key_slot, key_lanes, key_bias, quad_key, quad_slot = (list[np.ndarray]() for _ in range(5))
    for choice in product(*(zip(a.key_lanes, a.key_bias) for a in axes)):
        bits = reduce(np.bitwise_and.outer, [bits for bits, _ in choice]).ravel()
        slot = _combine([np.arange(len(rows)) for _, rows in choice], box)
        bias = _combine([rows for _, rows in choice], [len(a.bias_index) for a in axes])
        padding = np.zeros(-len(bits) % KEYS_AT_ONCE, int)
        for table, values in ((key_slot, slot), (key_lanes, bits), (key_bias, bias)):
            table.append(np.concatenate([values, padding]))
        for first in range(0, lanes, QUAD):
            quad_key.append(np.flatnonzero(bits >> first & (1 << QUAD) - 1))
            quad_slot.append(slot[quad_key[-1]])

    arrays = {
        "block_tokens": block_tokens,
        "tile_starts": _starts(np.bincount(tile_block)),
        "tile_tokens": _combine([a.tokens for a in axes], sizes)[by_block],
        "tile_slot": _combine([a.slot for a in axes], box)[by_block],
        "tile_pattern": _combine([a.pattern for a in axes], [len(a.key_lanes) for a in axes])[by_block],
        "key_starts": _starts([len(keys) for keys in key_slot]),
        "key_slot": np.concatenate(key_slot),
        "key_lanes": np.concatenate(key_lanes),
        "key_bias": np.concatenate(key_bias),
        "quad_starts": _starts([len(keys) for keys in quad_key]),
        "quad_key": np.concatenate(quad_key),
        "quad_slot": np.concatenate(quad_slot),
        "shared_tokens": np.flatnonzero(holders > 1),
        "share_starts": _starts(holders[holders > 1]),
        "slot_share": slot_share,
        "bias_index": _combine([a.bias_index for a in axes], [2 * w - 1 for w in kernel]),
    }
    return Tables(
        **{name: array.astype(np.int32).ravel() for name, array in arrays.items()},
        blocks=len(block_tokens) // math.prod(box),
        slots=math.prod(box),
        most_keys=max(map(len, key_slot)),
    )


def _lane_places(sizes: Sequence[int], kernel: Sequence[int], dilation: Sequence[int], lanes: int) -> np.ndarray:
    """(axes, lanes): each lane's place in the tile, which grows by doubling the axis that leaves the least work."""
    places = np.zeros((len(sizes), 1), int)
    while places.shape[1] < lanes:
        edges = places.max(axis=1) + 1
        change = [
            math.prod(tiling(n, w, d, 2 * edge)) / math.prod(tiling(n, w, d, edge))
            for n, w, d, edge in zip(sizes, kernel, dilation, edges)
        ]
        axis = len(sizes) - 1 - int(np.argmin(change[::-1]))  # in a tie, the axis whose tokens are adjacent
        shifted = places.copy()
        shifted[axis] += edges[axis]
        places = np.hstack([places, shifted])
    return places


def _combine(indices: Sequence[np.ndarray], sizes: Sequence[int], outer: int = 1) -> np.ndarray:
    """Flat indices into a box of `sizes`, from an index array for each of its axes; -1 where any of them is.

    The first `outer` dimensions of the arrays are combined each with each; any others are matched.
    """
    flat = indices[0]
    for index, size in zip(indices[1:], sizes[1:]):
        left = np.expand_dims(flat, tuple(range(1, 2 * outer, 2)))
        right = np.expand_dims(index, tuple(range(0, 2 * outer, 2)))
        shape = [a * b for a, b in zip(flat.shape[:outer], index.shape)]
        flat = np.where((left < 0) | (right < 0), -1, left * size + right).reshape(*shape, *index.shape[outer:])
    return flat


def _starts(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)])
