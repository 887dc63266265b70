"""A scan in memory, and the checks that all formats share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from monai_dilated.errors import InputError

MOST_VOXELS = 2**31  # 512 x 512 x 8192
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Scan:
    """Voxels `(channels, x, y, z)` in the file's own axis order, and the affine to RAS+ world space in mm."""

    path: Path
    voxels: np.ndarray
    affine: np.ndarray
    header: nib.Nifti1Header | None = None  # of a NIfTI file, whose mask takes its geometry from it
    is_picture: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.voxels.shape[1:]

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000


def show_shape(shape: Sequence[float]) -> str:
    return "x".join(f"{n:.4g}" if n % 1 else str(int(n)) for n in shape)


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse, from a header alone, what could not be held."""
    if not 0 < math.prod(map(int, shape)) <= MOST_VOXELS or min(shape) < 1:
        raise InputError(
            f"{path}: is {show_shape(shape)} voxels, and a scan must have from 1 to {MOST_VOXELS:,}. "
            "Crop it, or export it again if its header is wrong."
        )


def check_affine(path: Path, affine: np.ndarray) -> None:
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path}: its header gives no usable voxel size or direction. Export the scan again.")


def check_orientation(orientation: str | None) -> str | None:
    """`orientation` settles a header that leaves the sides open: "sform", "qform", or axis codes such as "LPS"."""
    sides = orientation if isinstance(orientation, str) and len(orientation) == 3 else ""
    if orientation not in (None, "sform", "qform") and not all(set(sides) & set(pair) for pair in ("LR", "AP", "SI")):
        raise InputError(f"orientation must be sform, qform or axis codes such as RAS or LPS, got {orientation!r}.")
    return orientation


def affine_from_codes(path: Path, lack: str, orientation: str | None, spacing: Sequence[float]) -> np.ndarray:
    """The affine of a file that says nothing of its orientation. It is never guessed."""
    if orientation is None or orientation in ("sform", "qform"):
        raise InputError(
            f"{path}: {lack}, so left and right are unknown. Export it again, or give the directions in which "
            "its axes run, such as --orientation RAS or --orientation LPS."
        )
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    for axis, (world, sign) in enumerate(nib.orientations.axcodes2ornt(tuple(orientation))):
        affine[int(world), axis] = sign * spacing[axis]
    return affine


def align(other: Scan, scan: Scan, what: str) -> np.ndarray:
    """The voxels of `other` in the axis order of `scan`. They must be the same points in space."""
    turn = nib.orientations.ornt_transform(nib.io_orientation(other.affine), nib.io_orientation(scan.affine))
    voxels = np.moveaxis(nib.apply_orientation(np.moveaxis(other.voxels, 0, -1), turn), -1, 0)
    cure = f"Export the {what} on the scan's grid."
    if voxels.shape[1:] != scan.shape:
        raise InputError(
            f"{other.path}: is {show_shape(other.shape)} but {scan.path} is {show_shape(scan.shape)}. {cure}"
        )
    affine = other.affine @ nib.orientations.inv_ornt_aff(turn, other.shape)
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(scan.shape) - 1)
    shift = np.abs(nib.affines.apply_affine(np.linalg.inv(scan.affine) @ affine, corners) - corners).max()
    if shift > 0.25:
        raise InputError(f"{other.path}: lies up to {shift:.1f} voxels away from {scan.path} in space. {cure}")
    return voxels
