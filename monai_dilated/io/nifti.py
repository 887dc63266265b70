"""NIfTI-1 and NIfTI-2."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from monai_dilated.errors import InputError, describe
from monai_dilated.io.atomic import atomic_file
from monai_dilated.io.scan import Scan, affine_from_codes, check_affine, check_size

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns; others are taken as mm
_VOXELS_PER_READ = 2**22
_GEOMETRY = ["pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"]
_GEOMETRY += [f"quatern_{part}" for part in "bcd"] + [f"qoffset_{axis}" for axis in "xyz"]


def read_nifti(path: Path, orientation: str | None = None) -> Scan:
    """Read a file; axes past the third are channels. See `check_orientation` for `orientation`."""
    try:
        with gzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb") as file:
            kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(file.read(540)) else nib.Nifti1Header
            file.seek(0)
            header = kind(file.read(kind.sizeof_hdr), check=False)
            if header["magic"].item() not in (b"n+1", b"n+2"):
                raise InputError(f"{path}: is not a NIfTI file, whatever its name says. Export the scan again.")
            shape = (*header.get_data_shape(), 1, 1)
            check_size(path, header.get_data_shape())
            affine = _affine_mm(path, header, orientation)
            voxels = _read_slices(path, file, header, (shape[0], shape[1], math.prod(shape[2:])))
            while file.read(2**20):  # gzip compares its checksum only at the end
                pass
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (OSError, EOFError, zlib.error, ValueError, KeyError, HeaderDataError, WrapStructError) as error:
        raise InputError(
            f"{path}: is damaged or cut short ({describe(error)[:80]}). Copy or export it again."
        ) from error
    return Scan(path, np.moveaxis(voxels.reshape((*shape[:3], -1), order="F"), -1, 0), affine, header)


def scan_of_image(image: nib.spatialimages.SpatialImage, orientation: str | None = None) -> Scan:
    """A nibabel image in memory, as if it had been saved as NIfTI and read again."""
    path = Path(image.get_filename() or "the image")
    kind = nib.Nifti2Image if isinstance(image.header, nib.Nifti2Header) else nib.Nifti1Image
    header = kind.from_image(image).header
    check_size(path, image.shape)
    voxels = np.asarray(image.dataobj).reshape((*(*image.shape, 1, 1)[:3], -1), order="F")
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=min(voxels.strides) < 0 or not voxels.flags.writeable)
    return Scan(path, np.moveaxis(voxels, -1, 0), _affine_mm(path, header, orientation), header)


def _read_slices(path: Path, file: Any, header: Any, shape: tuple[int, int, int]) -> np.ndarray:
    """A few slices at a time, so that neither gzip's buffers nor nibabel's float64 scaling hold the whole scan."""
    stored = header.get_data_dtype()
    if stored.kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex voxels. Export it with one number per voxel.")
    slope, inter = header.get_slope_inter()
    offset = max(header.get_data_offset(), header.single_vox_offset)
    proxy = nib.arrayproxy.ArrayProxy(file, (shape, stored, offset, slope or 1.0, inter or 0.0), mmap=False)
    plain = slope in (None, 1) and not inter and stored.kind != "f"
    voxels = np.empty(shape, stored.newbyteorder("=") if plain else np.float32, order="F")
    step = max(_VOXELS_PER_READ // (shape[0] * shape[1]), 1)
    for first in range(0, shape[2], step):
        voxels[..., first : first + step] = proxy[..., first : first + step]
    return voxels


def _affine_mm(path: Path, header: Any, orientation: str | None) -> np.ndarray:
    header = header.copy()
    pixdim = np.abs(header["pixdim"])
    pixdim[0] = -1 if header["pixdim"][0] < 0 else 1
    pixdim[(pixdim == 0) & (np.arange(8) > len(header.get_data_shape()))] = 1  # of an axis that the file lacks
    header["pixdim"] = pixdim
    forms = {name: getattr(header, f"get_{name}")() for name in ("sform", "qform") if header[f"{name}_code"] > 0}
    if not forms:
        affine = affine_from_codes(path, "has neither a qform nor an sform", orientation, pixdim[1:4])
    elif len(forms) == 2 and _mirrored(forms["sform"][:3, :3], forms["qform"][:3, :3]):
        if orientation not in forms:
            raise InputError(
                f"{path}: its qform and sform mirror each other, so left and right are unknown. "
                "Say which to trust, with --orientation sform or --orientation qform."
            )
        affine = forms[orientation]
    else:
        affine = next(iter(forms.values()))
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    check_affine(path, affine)
    return affine


def _mirrored(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether the handedness differs, or an axis runs the other way, as when LPS was stored for RAS."""
    opposed = (a * b).sum(axis=0) < -0.5 * np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    return bool(np.linalg.det(a) * np.linalg.det(b) < 0 or opposed.any())


def nifti_like(scan: Scan, voxels: np.ndarray) -> nib.Nifti1Image:
    """`voxels`, `(x, y, z)` or `(x, y, z, channels)`, with the scan's geometry and no other field of its header."""
    if scan.header is None:
        image = nib.Nifti1Image(voxels, scan.affine)
        image.set_sform(scan.affine, "scanner")
        directions = scan.affine[:3, :3] / nib.affines.voxel_sizes(scan.affine)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):  # a qform cannot hold a gantry's tilt
            image.set_qform(scan.affine, "scanner")
        image.header.set_xyzt_units("mm")
        return image
    if voxels.ndim == 3 and len(scan.voxels) == 1:
        voxels = voxels.reshape(scan.header.get_data_shape())
    image = (nib.Nifti2Image if isinstance(scan.header, nib.Nifti2Header) else nib.Nifti1Image)(voxels, None)
    for field in _GEOMETRY:
        image.header[field] = scan.header[field]
    return type(image)(voxels, image.header.get_best_affine(), image.header)


def write_nifti(path: Path, image: nib.Nifti1Image) -> None:
    with atomic_file(path) as file:
        if path.name.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
                image.to_stream(stream)  # type: ignore[arg-type]
        else:
            image.to_stream(file)  # type: ignore[arg-type]
