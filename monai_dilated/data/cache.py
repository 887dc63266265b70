"""The training cases on the network's grid, on disk. They are memory-mapped, so memory does not grow with them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from monai_dilated.bundle.plan import Plan
from monai_dilated.data.audit import CaseSummary
from monai_dilated.data.cases import read_label
from monai_dilated.data.description import HIGHEST_ID
from monai_dilated.io.atomic import atomic_file
from monai_dilated.io.records import digest
from monai_dilated.transforms.grid import Grid
from monai_dilated.transforms.resample import resample_labels

_PLACES_PER_CLASS = 1000


@dataclass(frozen=True)
class CachedCase:
    folder: Path
    shape: tuple[int, ...]
    fill: float  # the image's lowest value
    counts: np.ndarray  # the voxels of each class

    def open(self, part: str) -> Tensor:
        """`image` (C, x, y, z); `classes` (1, x, y, z); or `places` (classes, n, 3), some voxels of each class.

        The mapping ends with the tensor, and takes its pages out of the process's memory.
        """
        return torch.from_numpy(np.load(self.folder / f"{part}.npy", mmap_mode="c"))


@dataclass(frozen=True)
class CaseCache:
    """An entry is named after its voxels and after `recipe`, all that bears on preprocessing, so none is ever stale.

    In `classes`, a label has its place in the plan, and the ignore label comes after the last.
    """

    folder: Path
    recipe: object
    plan: Plan
    preprocessing: Callable
    spatial_dims: int
    orientation: str | None

    def get(self, summary: CaseSummary) -> CachedCase:
        labels = [(label.id, label.merged_ids) for label in self.plan.labels], self.plan.ignore_label
        folder = self.folder / digest(
            [self.recipe, labels, summary.scan_digest, summary.label_digest, summary.spacing_mm.tolist()]
        )
        if not (folder / "facts.npz").is_file():
            self._build(summary, folder)
        with np.load(folder / "facts.npz") as facts:
            return CachedCase(folder, tuple(facts["shape"].tolist()), float(facts["fill"]), facts["counts"])

    def _build(self, summary: CaseSummary, folder: Path) -> None:
        item, count = self.preprocessing({"image": summary.case.image}), len(self.plan.labels)
        grid, image = Grid.of_image(item["image"]), item["image"].as_tensor()
        class_of = np.zeros(HIGHEST_ID + 1, np.uint8 if count < 256 else np.int32)
        for index, label in enumerate(self.plan.labels):
            class_of[[label.id, *label.merged_ids]] = index
        if self.plan.ignore_label is not None:
            class_of[self.plan.ignore_label] = count
        ids = read_label(summary.case.label, item["image_scan"], self.orientation)
        classes = class_of[resample_labels(grid.upright(ids), grid.shape)]

        labelled = np.flatnonzero(classes)
        found, rng = classes.ravel()[labelled], np.random.default_rng(0)
        counts = np.bincount(found, minlength=count)[:count]
        counts[0] = classes.size - len(found)
        places = np.zeros((count, _PLACES_PER_CLASS, 3), np.int32)
        for index in (np.flatnonzero(counts[1:]) + 1).tolist():
            places[index] = np.transpose(
                np.unravel_index(rng.choice(labelled[found == index], _PLACES_PER_CLASS), grid.shape)
            )

        lay_out = np.asfortranarray if self.spatial_dims == 2 else np.ascontiguousarray  # a slice is then one block
        for part, array in {
            "image": lay_out(image.half().numpy()),
            "classes": lay_out(classes[None]),
            "places": places,
        }.items():
            with atomic_file(folder / f"{part}.npy") as file:
                np.save(file, array)
        with atomic_file(folder / "facts.npz") as file:  # last: it marks the entry as whole
            np.savez(file, shape=grid.shape, fill=float(image.amin()), counts=counts)
