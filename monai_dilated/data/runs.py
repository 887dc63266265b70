"""A mask as runs of equal ids along x. Volumes, edges and connected pieces of all labels then take one pass."""

from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_VOXELS_PER_SLAB = 2**22


class Runs:
    """The runs of a mask `(x, y, z)`, without background. `starts` and `ends` count voxels, x fastest."""

    def __init__(self, mask: np.ndarray) -> None:
        self.shape, self._flat = mask.shape, mask.ravel(order="F")
        width = mask.shape[0]
        step, cuts = max(_VOXELS_PER_SLAB // width, 1) * width, []
        for first in range(0, mask.size, step):
            slab = self._flat[first : first + step]
            is_cut = np.concatenate([[True], slab[1:] != slab[:-1]])
            is_cut[::width] = True
            cuts.append(first + np.flatnonzero(is_cut))
        bounds = np.concatenate([*cuts, [mask.size]])
        labelled = self._flat[bounds[:-1]] > 0
        self.starts, self.ends = bounds[:-1][labelled], bounds[1:][labelled]
        self.ids, self.lengths = self._flat[self.starts], self.ends - self.starts

    @cached_property
    def at_edge(self) -> np.ndarray:
        """Whether each run touches a face of the scan. The two faces of a single slice do not count."""
        firsts, lasts = (np.unravel_index(index, self.shape, order="F") for index in (self.starts, self.ends - 1))
        touches = [((first == 0) | (last == n - 1)) & (n > 1) for first, last, n in zip(firsts, lasts, self.shape)]
        return np.any(touches, axis=0)

    @cached_property
    def pieces(self) -> np.ndarray:
        """The number of each run's connected piece. Voxels connect through faces, edges and corners."""
        width, height, _ = self.shape
        row = self.starts // width
        y, reach_from = row % height, np.maximum(self.starts - 1, row * width)
        reach_to, pairs = np.minimum(self.ends + 1, (row + 1) * width), []
        for dy, dz in ((1, 0), (-1, 1), (0, 1), (1, 1)):
            shift = (dy + dz * height) * width
            first = np.searchsorted(self.ends, reach_from + shift, side="right")
            counts = (np.searchsorted(self.starts, reach_to + shift) - first) * ((y + dy >= 0) & (y + dy < height))
            one, other = np.repeat(np.arange(len(row)), counts), _ranges(first, counts)
            pairs.append(np.stack([one, other])[:, self.ids[one] == self.ids[other]])
        one, other = np.hstack(pairs)
        links = coo_array((np.ones(len(one), bool), (one, other)), (len(row),) * 2)
        return connected_components(links, directed=False)[1]

    @cached_property
    def in_largest_piece(self) -> np.ndarray:
        largest = self.share_of_largest == 1
        return np.isin(self.pieces, self.pieces[largest][np.unique(self.ids[largest], return_index=True)[1]])

    @cached_property
    def share_of_largest(self) -> np.ndarray:
        """The size of each run's piece, over that of the largest piece of its label."""
        sizes, largest = np.bincount(self.pieces, self.lengths)[self.pieces], np.zeros(int(self.ids.max(initial=0)) + 1)
        np.maximum.at(largest, self.ids, sizes)
        return sizes / largest[self.ids]

    def largest_pieces(self) -> np.ndarray:
        """The mask with only the largest piece of each label."""
        return self.keeping(self.in_largest_piece)

    def keeping(self, kept: np.ndarray) -> np.ndarray:
        """The mask with only these runs."""
        flat, dropped = self._flat.copy(), ~kept
        flat[_ranges(self.starts[dropped], self.lengths[dropped])] = 0
        return flat.reshape(self.shape, order="F")

    def mean(self, voxels: np.ndarray, label: int) -> float | None:
        """The mean of the finite values of `voxels` under a label."""
        flat, total, count = voxels.ravel(order="F"), 0.0, 0
        chosen = np.flatnonzero(self.ids == label)
        for part in np.array_split(chosen, self.lengths[chosen].sum() // _VOXELS_PER_SLAB + 1):
            values = flat[_ranges(self.starts[part], self.lengths[part])]
            values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
            total, count = total + values.sum(dtype=float), count + len(values)
        return total / count if count else None


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` of each pair, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
