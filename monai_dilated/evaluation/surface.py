"""Distances between the surfaces of labels.

A label's surface is its voxels that have a face in common with another label or with the scan's edge. Distances
run between voxel centres. A k-d tree over those voxels does the work of a distance transform of the whole box.
"""

import numpy as np
from scipy.spatial import KDTree

_VOXELS_PER_SLAB = 2**20


def surface_voxels(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted flat indices (x fastest) of all labels' surface voxels, and their ids. One slice has an outline."""
    slices, found = np.asfortranarray(ids).T, []
    step = max(_VOXELS_PER_SLAB // slices[0].size, 1)
    for first in range(0, len(slices), step):
        before = min(first, 1)
        slab = slices[first - before : first + step + 1]
        edge = np.zeros(slab.shape, bool)
        for axis in np.flatnonzero(np.array(slices.shape) > 1):
            values, marks = np.moveaxis(slab, axis, 0), np.moveaxis(edge, axis, 0)
            differs = values[1:] != values[:-1]
            marks[1:] |= differs
            marks[:-1] |= differs
            marks[0] = marks[-1] = True  # the scan's edge, or a neighbouring slab's slice, which is dropped below
        edge |= slices.size == 1
        found.append(first * slices[0].size + np.flatnonzero((edge & (slab > 0))[before : before + step]))
    index = np.concatenate(found)
    return index, slices.ravel()[index]


def both_distances(a: np.ndarray, b: np.ndarray, shape: tuple[int, ...], matrix: np.ndarray) -> list[np.ndarray]:
    """From each voxel of `a` to the nearest of `b`, and the reverse. `matrix` takes voxel steps to the unit wanted."""
    points = [np.column_stack(np.unravel_index(index, shape, order="F")).astype(float) for index in (a, b)]
    points = [np.einsum("ij,nj->ni", matrix, p) for p in points]  # a matrix product would start BLAS's threads
    distances = []
    for own, other, here, there in ((a, b, *points), (b, a, *points[::-1])):
        apart = other[np.searchsorted(other, own).clip(max=len(other) - 1)] != own
        distances.append(np.zeros(len(own)))
        if apart.any():
            tree = KDTree(there, leafsize=32, balanced_tree=False, compact_nodes=False)
            distances[-1][apart] = tree.query(here[apart])[0]
    return distances
