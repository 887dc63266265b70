"""A scan on disk, reading it in whichever format it has, and writing its mask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from monai_dilated.io.colours import label_colours
from monai_dilated.io.dicom import read_series
from monai_dilated.io.itk import read_itk
from monai_dilated.io.nifti import nifti_like, read_nifti, write_nifti
from monai_dilated.io.pictures import mask_picture, read_picture, read_picture_label, write_picture
from monai_dilated.io.scan import Scan, align

FORMATS = {
    "nifti": (".nii.gz", ".nii"),
    "itk": (".nrrd", ".nhdr", ".mha", ".mhd"),
    "picture": (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"),
}


@dataclass(frozen=True)
class Source:
    """One case. `files` are its channels, or the slices of a DICOM series."""

    name: str  # a relative path with no ending, unique among the sources found together
    files: tuple[Path, ...]
    format: str

    @property
    def home(self) -> Path:
        """The folder in which it has its name."""
        return self.files[0].parents[self.format == "dicom"]

    @property
    def mask_name(self) -> str:
        return self.name + (".png" if self.format == "picture" else ".nii.gz")


def split_ending(path: Path) -> tuple[str, str | None]:
    """The name without its ending, and the format that the ending stands for."""
    for name, endings in FORMATS.items():
        for ending in endings:
            if path.name.lower().endswith(ending):
                return path.name[: -len(ending)], name
    return path.name, None


def read_scan(source: Source, orientation: str | None = None, is_label: bool = False) -> Scan:
    if source.format == "dicom":
        return read_series(source.files)
    if source.format == "picture":
        first, *others = map(read_picture_label if is_label else read_picture, source.files)
    else:
        read = read_nifti if source.format == "nifti" else read_itk
        first, *others = (read(path, orientation) for path in source.files)
    if not others:
        return first
    return replace(first, voxels=np.concatenate([first.voxels, *(align(other, first, "channel") for other in others)]))


def write_mask(path: Path, mask: np.ndarray, scan: Scan, label_ids: Sequence[int]) -> None:
    if scan.is_picture:
        write_picture(path, mask_picture(mask, label_colours(label_ids)))
    else:
        write_nifti(path, nifti_like(scan, mask))
