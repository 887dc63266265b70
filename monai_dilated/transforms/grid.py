"""The network's grid: the scan's own axes, permuted, flipped and scaled. Both cover exactly the same box."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from monai.data import MetaTensor

from monai_dilated.errors import InputError


def upright_order(affine: np.ndarray) -> np.ndarray:
    """The scan's axes that lie nearest to right, anterior and superior, in that order."""
    return np.argsort(nib.io_orientation(affine)[:, 0])


def upright(voxels: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """A view of a scan's `(..., x, y, z)` with the network's axes. Writing to it writes on the scan's grid."""
    lead = voxels.ndim - 3
    flipped = np.flip(voxels, tuple(lead + np.flatnonzero(nib.io_orientation(affine)[:, 1] < 0)))
    return flipped.transpose(*range(lead), *(lead + upright_order(affine)))


@dataclass(frozen=True)
class Grid:
    scan_shape: tuple[int, ...]
    scan_affine: np.ndarray
    shape: tuple[int, ...]  # along the axes nearest to right, anterior and superior

    @classmethod
    def fit(
        cls,
        scan_shape: Sequence[int],
        affine: np.ndarray,
        spacing_mm: Sequence[float],
        spatial_dims: int,
        slice_size: Sequence[int] | None = None,
    ) -> "Grid":
        """The grid nearest to `spacing_mm`; or with `slice_size`, the scan's own slices resized whole."""
        order = upright_order(affine)
        counts, spacing = np.array(scan_shape)[order], nib.affines.voxel_sizes(affine)[order]
        # Rounding to six places keeps the noise in a header from deciding a tie.
        shape = np.maximum(np.round(np.round(counts * spacing / spacing_mm, 6)), 1)
        if slice_size is not None:
            shape = np.array([*slice_size, counts[2]])
        elif spatial_dims == 2:  # slices made up by interpolation would cost time and tell a 2D network nothing
            shape[2] = min(shape[2], counts[2])
        return cls(tuple(scan_shape), affine, tuple(int(n) for n in shape))

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> "Grid":
        """From the metadata of an image, or of a batch of one."""
        scan_shape, shape = (tuple(np.asarray(meta[key]).ravel().tolist()) for key in ("spatial_shape", "grid_shape"))
        return cls(scan_shape, np.asarray(meta["scan_affine"]).reshape(4, 4), shape)

    @classmethod
    def of_image(cls, image: MetaTensor) -> "Grid":
        """The grid of a preprocessed image, which must still lie on it."""
        grid = cls.from_meta(image.meta)
        if image.shape[-3:] != grid.shape or not np.allclose(image.affine.cpu().reshape(4, 4), grid.affine, atol=1e-3):
            raise InputError(
                "The scan was moved or resized after ToNetworkGridd. Take that transform out of preprocessing."
            )
        return grid

    def to_meta(self) -> dict[str, np.ndarray]:
        """Arrays only: anything else in a MetaTensor's metadata breaks collation."""
        return {
            "spatial_shape": np.array(self.scan_shape),
            "scan_affine": self.scan_affine,
            "grid_shape": np.array(self.shape),
        }

    def upright(self, voxels: np.ndarray) -> np.ndarray:
        return upright(voxels, self.scan_affine)

    @property
    def affine(self) -> np.ndarray:
        """From the network's voxels to world space."""
        turn = nib.io_orientation(self.scan_affine)
        step = np.array(self.scan_shape)[upright_order(self.scan_affine)] / self.shape
        scaling = nib.affines.from_matvec(np.diag(step), (step - 1) / 2)
        return self.scan_affine @ nib.orientations.inv_ornt_aff(turn, self.scan_shape) @ scaling
