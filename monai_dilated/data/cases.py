"""A labelled case, and reading its labels."""

from dataclasses import dataclass

import numpy as np

from monai_dilated.data.description import HIGHEST_ID
from monai_dilated.errors import InputError
from monai_dilated.io.scan import Scan, align
from monai_dilated.io.sources import Source, read_scan


@dataclass(frozen=True)
class Case:
    image: Source
    label: Source
    patient: str | None = None
    split: str | None = None  # "train" or "validation", if the user says
    fold: int | None = None  # likewise

    @property
    def name(self) -> str:
        return self.image.name


def read_label(source: Source, scan: Scan, orientation: str | None = None) -> np.ndarray:
    """The label ids `(x, y, z)` on the grid of `scan`."""
    return label_ids_of(read_scan(source, orientation, is_label=True), scan)


def label_ids_of(label: Scan, scan: Scan) -> np.ndarray:
    if len(label.voxels) != 1:
        raise InputError(f"{label.path}: has {len(label.voxels)} channels. Export one label map, with an id per voxel.")
    ids = align(label, scan, "label")[0]
    if ids.dtype.kind == "f":
        rounded = np.rint(ids)
        if not (np.abs(ids - rounded) < 0.05).all():
            raise InputError(
                f"{label.path}: holds fractions or NaN, not label ids. Resample labels by nearest neighbour."
            )
        ids = rounded
    low, high = int(ids.min()), int(ids.max())
    if low < 0 or high > HIGHEST_ID:
        raise InputError(f"{label.path}: holds the id {low if low < 0 else high}. Use ids from 0 to {HIGHEST_ID}.")
    return ids.astype(np.min_scalar_type(high), copy=False)
