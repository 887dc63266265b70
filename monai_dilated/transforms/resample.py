"""Resampling to the network's grid, and from the network's logits to labels on the scan's grid."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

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


class Gap(NamedTuple):
    """Two neighbouring planes, and for each new plane between them the weight of the upper one."""

    lower: Tensor
    upper: Tensor
    weights: Sequence[float]

    def planes(self) -> Iterator[Tensor]:
        return (self.lower.lerp(self.upper, weight) if weight else self.lower for weight in self.weights)


def resample_depth(planes: Iterable[Tensor], old: int, new: int) -> Iterator[Gap]:
    """The gaps in a stream of `old` planes that hold `new` ones, in order. Only two planes are held at a time."""
    stream, held = enumerate(planes), dict[int, Tensor]()
    places = zip(*(x.tolist() for x in _neighbours(old, new, torch.device("cpu"))))
    for (low, high), between in groupby(places, lambda place: place[:2]):
        while high not in held:
            index, plane = next(stream)
            held = {i: p for i, p in held.items() if i == low} | {index: plane}
        yield Gap(held[low], held[high], [weight for *_, weight in between])


class GapArgmax:
    """The argmax of logits `(a, b, classes)` after linear resampling to `new`, without resampling most of them.

    Interpolation is a convex combination, so where the corners of a cell agree on the best class, that class wins
    all over the cell. Only pixels in the other cells, along the boundaries, need the logits.
    """

    def __init__(self, old: Sequence[int], new: Sequence[int], device: torch.device) -> None:
        self.rows, self.columns = (_neighbours(a, b, device) for a, b in zip(old, new))

    def __call__(self, gap: Gap) -> Iterator[Tensor]:
        """The classes of each new plane in the gap. Each overwrites the one before."""
        (top, bottom, down), (left, right, across) = self.rows, self.columns
        faces = list(gap.planes()) if len(gap.weights) == 1 else [gap.lower, gap.upper]
        bests = [_argmax(face) for face in faces]
        best, mixed = bests[0], bests[0] != bests[-1]
        mixed[:, :-1] = mixed[:, :-1] | mixed[:, 1:] | (best[:, :-1] != best[:, 1:])
        mixed[:-1] = mixed[:-1] | mixed[1:] | (best[:-1] != best[1:])
        result = best.masked_fill_(mixed, -1).index_select(1, left).index_select(0, top)
        row, column = (result < 0).nonzero(as_tuple=True)

        def along(face: Tensor, rows: Tensor) -> Tensor:
            starts = rows[row] * face.shape[1]
            first, second = (face.flatten(0, 1).index_select(0, starts + side[column]) for side in (left, right))
            return first.lerp_(second, across[column, None])

        unsure = [
            along(face, top).lerp_(along(face, bottom), down[row, None]) for face in map(Tensor.contiguous, faces)
        ]
        for logits in Gap(unsure[0], unsure[-1], gap.weights).planes():
            result[row, column] = _argmax(logits)
            yield result


def _argmax(logits: Tensor) -> Tensor:
    return logits.max(-1).indices.to(torch.int32)  # faster than `argmax`
