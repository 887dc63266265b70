"""Resampling to the network's grid, and from the network's logits to labels on the scan's grid."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_VOXELS_PER_SLAB = 2**21


def resample_image(voxels: np.ndarray, shape: Sequence[int], prepare: Callable[[Tensor], Tensor]) -> Tensor:
    """`(x, y, z)` of any dtype and strides -> float32 of `shape`, applying `prepare` to the values first.

    It is linear interpolation that averages where it shrinks, so that fine noise does not alias. The scan is
    converted a slab at a time, and the result lies in memory slice by slice.
    """
    slices = voxels.transpose(2, 1, 0)
    resized = torch.empty(len(slices), shape[1], shape[0])
    step = max(_VOXELS_PER_SLAB // slices[0].size, 1)
    for first in range(0, len(slices), step):
        slab = prepare(torch.from_numpy(slices[first : first + step].astype(np.float32, order="C")))
        resized[first : first + step] = _resize(slab, resized.shape[1:])
    return _resize(resized.flatten(1)[None], (shape[2], shape[1] * shape[0])).view(*shape[::-1]).permute(2, 1, 0)


def _resize(planes: Tensor, size: Sequence[int]) -> Tensor:
    if planes.shape[1:] == tuple(size):
        return planes
    if size[1] == 1 < size[0]:  # torch's antialiasing goes wrong on a result of one column
        return _resize(planes, (size[0], 2)).mean(-1, keepdim=True)
    return F.interpolate(planes[None], tuple(size), mode="bilinear", antialias=True)[0]


def resample_labels(labels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """`(x, y, z)` -> `shape`, by the nearest voxel."""
    nearest = [(2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(labels.shape, shape)]
    return labels.T[np.ix_(*nearest[::-1])].T


def _neighbours(old: int, new: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """For each new voxel, the two old ones around it and the weight of the second."""
    position = ((torch.arange(new, dtype=torch.float64) + 0.5) * old / new - 0.5).clamp(0, old - 1)
    low = position.long()
    return low.to(device), (low + 1).clamp(max=old - 1).to(device), (position - low).float().to(device)


def resample_depth(planes: Iterable[Tensor], old: int, new: int) -> Iterator[Tensor]:
    """Turn a stream of `old` planes into one of `new`, linearly. Only two are held at a time."""
    stream, held = enumerate(planes), dict[int, Tensor]()
    for low, high, weight in zip(*(x.tolist() for x in _neighbours(old, new, torch.device("cpu")))):
        while high not in held:
            index, plane = next(stream)
            held = {i: p for i, p in held.items() if i == low} | {index: plane}
        yield held[low].lerp(held[high], weight) if weight else held[low]


class PlaneArgmax:
    """The argmax of logits `(a, b, classes)` after bilinear resampling to `new`, without resampling most of them.

    Interpolation is a convex combination, so where the four corners of a cell agree on the best class, that class
    wins all over the cell. Only pixels in the other cells, along the boundaries, need the logits.
    """

    def __init__(self, old: Sequence[int], new: Sequence[int], device: torch.device) -> None:
        self.rows, self.columns = (_neighbours(a, b, device) for a, b in zip(old, new))

    def __call__(self, logits: Tensor) -> Tensor:
        (top, bottom, down), (left, right, across) = self.rows, self.columns
        best = logits.max(-1).indices.to(torch.int32)
        mixed = torch.zeros_like(best, dtype=torch.bool)
        mixed[:, :-1] = best[:, :-1] != best[:, 1:]
        mixed[:-1] = mixed[:-1] | mixed[1:] | (best[:-1] != best[1:])
        result = best.masked_fill_(mixed, -1).index_select(1, left).index_select(0, top)
        row, column = (result < 0).nonzero(as_tuple=True)
        flat, width = logits.flatten(0, 1), logits.shape[1]

        def along(rows: Tensor) -> Tensor:
            first, second = (flat.index_select(0, rows[row] * width + side[column]) for side in (left, right))
            return first.lerp_(second, across[column, None])

        result[row, column] = along(top).lerp_(along(bottom), down[row, None]).max(-1).indices.to(torch.int32)
        return result
