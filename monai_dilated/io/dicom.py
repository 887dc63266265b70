"""DICOM series, through pydicom. Only geometry and pixels are taken from them, never a patient's tags."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from monai_dilated.errors import InputError
from monai_dilated.io.extras import import_extra, install_hint
from monai_dilated.io.scan import LPS_TO_RAS, Scan, check_affine, check_size

_SCAN_CLASSES = ("CT Image", "MR Image", "PET Image", "Positron Emission")
_UNEVEN = 0.1  # of a step: positions are stored rounded


@dataclass(frozen=True)
class _Frame:
    path: Path
    index: int | None  # in a file of several frames
    shape: tuple[int, int]  # columns, rows
    position: np.ndarray
    axes: np.ndarray  # (2, 3): the step in mm to the next column and to the next row
    thickness_mm: float
    slope: float
    intercept: float


def is_dicom(path: Path) -> bool:
    """Exports often give DICOM files no ending, so the marker in the file counts too."""
    if path.suffix.lower() in (".dcm", ".ima", ".dicom"):
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    pydicom = import_extra("pydicom", "dicom", path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they quote the values of tags
            yield pydicom
    except (InputError, PermissionError):
        raise
    except Exception as error:  # pydicom raises a dozen kinds
        if "plugins" in str(error) and "missing dependencies" in str(error):
            raise InputError(f"{path}: is compressed, and no decoder is installed. {install_hint('dicom')}") from error
        raise InputError(f"{path}: is a damaged or incomplete DICOM file. Export the series again.") from error


def group_series(files: Sequence[Path]) -> list[tuple[int, list[Path]]]:
    """The (series number, files) of one folder. Reports, screenshots, scout views and copies are left out.

    If a file cannot be read it could belong to any series, so it joins all of them, and they fail by its name.
    """
    series: list[tuple[tuple, np.ndarray, dict[str, Path]]] = []
    unreadable = []
    for path in files:
        try:
            with _reading(path) as pydicom:
                tags = pydicom.dcmread(path, stop_before_pixels=True, force=True)
                kind = (tags.get("SOPClassUID") or tags.file_meta.MediaStorageSOPClassUID).name
                if not any(name in kind for name in _SCAN_CLASSES) or "LOCALIZER" in tags.get("ImageType", ()):
                    continue
                key = (int(tags.get("SeriesNumber") or 0), tags.get("SeriesInstanceUID"))
                axes = _frames(path, tags)[0].axes
                instance = f"{tags.get('SOPInstanceUID')} {tags.get('ImagePositionPatient')}"
        except (InputError, PermissionError):
            unreadable.append(path)
            continue
        match = next((s for s in series if s[0] == key and np.allclose(s[1], axes, atol=1e-2)), None)
        if match is None:
            series.append(match := (key, axes, {}))
        match[2].setdefault(instance, path)
    found = [(key[0], [*unreadable, *members.values()]) for key, _, members in series]
    return found or ([(0, unreadable)] if unreadable else [])


def _frames(path: Path, tags: Any) -> list[_Frame]:
    per_frame = tags.get("PerFrameFunctionalGroupsSequence")

    def frame(index: int | None) -> _Frame:
        def get(sequence: str, name: str) -> Any:
            groups = [] if index is None else [per_frame[index], *tags.get("SharedFunctionalGroupsSequence", ())]
            return next((group.get(sequence)[0] for group in groups if sequence in group), tags).get(name)

        directions = np.array(get("PlaneOrientationSequence", "ImageOrientationPatient"), float).reshape(2, 3)
        spacing = np.array(get("PixelMeasuresSequence", "PixelSpacing"), float).reshape(2, 1)  # between rows first
        return _Frame(
            path=path,
            index=index,
            shape=(int(tags.Columns), int(tags.Rows)),
            position=np.array(get("PlanePositionSequence", "ImagePositionPatient"), float).reshape(3),
            axes=directions * spacing[::-1],
            thickness_mm=float(get("PixelMeasuresSequence", "SliceThickness") or 1),
            slope=float(get("PixelValueTransformationSequence", "RescaleSlope") or 1),
            intercept=float(get("PixelValueTransformationSequence", "RescaleIntercept") or 0),
        )

    return [frame(index) for index in (range(len(per_frame)) if per_frame else [None])]


def read_series(files: Sequence[Path]) -> Scan:
    """One series, sorted by position. A gantry's tilt becomes a shear in the affine."""
    frames, folder = [], files[0].parent
    for path in files:
        with _reading(path) as pydicom:
            frames += _frames(path, pydicom.dcmread(path, stop_before_pixels=True, force=True))
    normal = np.cross(*frames[0].axes)
    frames.sort(key=lambda frame: frame.position @ normal)
    affine = LPS_TO_RAS @ _affine(folder, frames, normal)
    check_affine(folder, affine)
    check_size(folder, (*frames[0].shape, len(frames)))
    voxels = np.empty((*frames[0].shape, len(frames)), np.int16, order="F")
    for z, frame in enumerate(frames):
        with _reading(frame.path) as pydicom:
            if z == 0 or frame.path != frames[z - 1].path:
                tags = pydicom.dcmread(frame.path, force=True)
            tags.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
            pixels = pydicom.pixels.pixel_array(tags, index=frame.index).T
            values = pixels.astype(np.float32) * frame.slope + frame.intercept
            voxels[..., z] = values.clip(-32768, 32767) if voxels.dtype == np.int16 else values
        if not np.array_equal(voxels[..., z], values):  # int16 halves the memory, for as long as it is exact
            voxels = voxels.astype(np.float32)
            voxels[..., z] = values
    return Scan(folder, voxels[None], affine)


def _affine(folder: Path, frames: Sequence[_Frame], normal: np.ndarray) -> np.ndarray:
    first, positions = frames[0], np.array([frame.position for frame in frames])
    if any(f.shape != first.shape or not np.allclose(f.axes, first.axes, atol=1e-2) for f in frames):
        raise InputError(
            f"{folder}: the slices of one series differ in size or direction. Export one volume at a time."
        )
    step = normal / (np.linalg.norm(normal) or 1) * first.thickness_mm
    if len(frames) > 1:
        step = (positions[-1] - positions[0]) / (len(frames) - 1)
        gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        if gaps.min() < 1e-3:
            raise InputError(
                f"{folder}: one series has several slices at the same position. Export one phase at a time."
            )
        off = np.linalg.norm(positions - positions[0] - np.arange(len(frames))[:, None] * step, axis=1)
        if off.max() > _UNEVEN * np.linalg.norm(step):
            raise InputError(
                f"{folder}: slices are missing or unevenly spaced, {gaps.min():.3g} to {gaps.max():.3g} mm apart. "
                "Export the whole series again, or resample it to even spacing."
            )
    return np.vstack([np.column_stack([*first.axes, step, first.position]), [0, 0, 0, 1]])
