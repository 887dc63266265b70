"""The window rule: which keys each query attends to. Every backend takes it from here, as tables.

Along an axis with kernel `k` and dilation `d`, position `i` belongs to the group `i % d, i % d + d, ...` of
length `L`, at rank `i // d`. It attends to `min(k, L)` consecutive members of its group, centred on itself
where the border allows. A neighbourhood is the product of the windows of all axes.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import torch
from torch import Tensor

PerAxis = int | Sequence[int]


class AxisTiles(NamedTuple):
    """One axis, cut into tiles of consecutive ranks, group after group. A tile's halo is the keys it may need."""

    queries: Tensor  # (tiles, tile) positions; past the end of a group, its last member
    real: Tensor  # (tiles, tile) False past the end of a group
    keys: Tensor  # (tiles, halo) positions; past the end of a group, its last member
    attends: Tensor  # (tiles, tile, halo)
    bias_index: Tensor  # (tiles, tile, halo) key rank - query rank + kernel - 1


def per_axis(name: str, value: PerAxis, dims: int, odd: bool = False) -> tuple[int, ...]:
    """Return one positive integer for each axis, or raise a `ValueError` that names the argument."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * dims
    if len(values) != dims or not all(isinstance(v, Integral) and v > 0 for v in values):
        raise ValueError(f"{name} must be a positive integer, or {dims} of them (one per axis), got {value!r}.")
    if odd and any(v % 2 == 0 for v in values):
        raise ValueError(f"{name} must be odd, so that a window has a centre, got {value!r}.")
    return tuple(int(v) for v in values)


def tiling(size: int, kernel: int, dilation: int, tile: int) -> tuple[int, int, int]:
    """Return the number of groups, the tiles in each, and the length of a halo."""
    longest = (size + dilation - 1) // dilation
    return min(dilation, size), (longest + tile - 1) // tile, min(tile + kernel - 1, longest)


def axis_tiles(size: int, kernel: int, dilation: int, tile: int, device: torch.device | str = "cpu") -> AxisTiles:
    """Apply the window rule to one axis."""
    groups, tiles, halo = tiling(size, kernel, dilation, tile)
    group = torch.arange(groups, device=device).view(-1, 1, 1)
    length = (size - group + dilation - 1) // dilation
    window = length.clamp(max=kernel)
    lane = torch.arange(tiles * tile, device=device).view(1, tiles, tile)
    rank = torch.minimum(lane, length - 1)
    # Windows slide inward at the border, so every query of a group sees the same number of keys.
    start = torch.minimum((rank - kernel // 2).clamp(min=0), length - window)
    key_rank = start[..., :1] + torch.arange(halo, device=device)
    into_window = key_rank[..., None, :] - start[..., None]
    return AxisTiles(
        queries=(group + rank * dilation).flatten(0, 1),
        real=(lane < length).flatten(0, 1),
        keys=(group + torch.minimum(key_rank, length - 1) * dilation).flatten(0, 1),
        attends=((into_window >= 0) & (into_window < window[..., None])).flatten(0, 1),
        bias_index=(key_rank[..., None, :] - rank[..., None] + kernel - 1).flatten(0, 1),
    )
