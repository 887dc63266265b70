"""Drawing training crops."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset
from tqdm import tqdm

from monai_dilated.data.cases import HIGHEST_ID, Case, read_label
from monai_dilated.errors import InputError
from monai_dilated.transforms.grid import Grid
from monai_dilated.transforms.resample import resample_labels
from monai_dilated.transforms.slices import crop_or_pad, slices_with_context

_CROP_MARGIN = 0.2  # on each side of a patch, so that rotation and zoom find real voxels
_PLACES_PER_CLASS = 2000


@dataclass(frozen=True)
class _Volume:
    image: Tensor  # (C, x, y, z) float16, on the network's grid
    classes: Tensor  # (1, x, y, z)
    fill: float
    counts: np.ndarray  # the voxels of each class
    places: dict[int, np.ndarray]  # some voxels (n, 3) of each class that is present


class PatchSampler(IterableDataset):
    """An endless stream of batches of crops, somewhat larger than the patch. Batch `i` depends on `seed` and `i` alone.

    Args:
        data: the training cases.
        transform: the bundle's preprocessing.
        roi_size, label_ids, context_slices: as in `StreamingInferer`. Other ids count as background.
        batch_size: the crops in a batch.
        foreground_share: the share of crops that hold a chosen label, each label as often as any other.
        overhang: the share of a patch that may reach past the scan's edge.
        orientation: as in `LoadScand`, for the label files.
    """

    def __init__(
        self,
        data: Sequence[Case],
        transform: Callable,
        roi_size: Sequence[int],
        label_ids: Sequence[int],
        context_slices: int,
        batch_size: int,
        foreground_share: float = 2 / 3,
        overhang: float = 0.1,
        orientation: str | None = None,
        seed: int = 0,
    ) -> None:
        self.roi_size, self.context_slices, self.batch_size = np.array(roi_size), context_slices, batch_size
        self.foreground_share, self.overhang, self.seed = foreground_share, overhang, seed
        self.volumes = [
            _prepare(case, transform, label_ids, orientation)
            for case in tqdm(data, "Preparing", leave=False, disable=None)
        ]
        self.class_counts = sum((volume.counts for volume in self.volumes), np.zeros(len(label_ids)))
        self.holders = {
            int(c): [v for v in self.volumes if c in v.places] for c in np.flatnonzero(self.class_counts) if c
        }
        if data and not self.holders:
            raise InputError(
                "No training case has a labelled voxel on the network's grid. Add cases, or lower spacing_mm."
            )

    @property
    def epoch_length(self) -> int:
        """The batches in an epoch: as many patches as there are slices, or in 3D as would tile the scans."""
        dims = len(self.roi_size)
        tiles = (
            np.ceil(v.classes.shape[1:] / self.roi_size).prod() if dims == 3 else v.classes.shape[-1]
            for v in self.volumes
        )
        return max(math.ceil(sum(tiles) / self.batch_size), 1)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return map(self.batch, count())

    def batch(self, step: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, step])
        images, labels = zip(*(self._crop(rng) for _ in range(self.batch_size)))
        return {"image": torch.stack(images), "label": torch.stack(labels)}

    def _crop(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        roi, dims = self.roi_size, len(self.roi_size)
        if rng.random() < self.foreground_share:
            chosen = rng.choice(list(self.holders))
            volume = self.holders[chosen][rng.integers(len(self.holders[chosen]))]
            place = rng.choice(volume.places[chosen])
        else:
            volume = self.volumes[rng.integers(len(self.volumes))]
            place = rng.integers(volume.classes.shape[1:])
        # Any start that keeps the place inside the patch, and the patch near the scan, is as likely as any other.
        spare, overhang = volume.classes.shape[1 : 1 + dims] - roi, (roi * self.overhang).astype(int)
        lowest = np.maximum(np.minimum(spare // 2, 0) - overhang, place[:dims] - roi + 1)
        highest = np.minimum(np.maximum(spare // 2, spare) + overhang, place[:dims])
        margin = (roi * _CROP_MARGIN).astype(int)
        start, size = (rng.integers(lowest, highest + 1) - margin).tolist(), (roi + 2 * margin).tolist()
        image, classes = volume.image, volume.classes
        if dims == 2:
            image = slices_with_context(image, torch.tensor(place[2:]), self.context_slices)[0]
            classes = classes[..., place[2]]
        return crop_or_pad(image, start, size, volume.fill), crop_or_pad(classes, start, size, 0)


def _prepare(case: Case, transform: Callable, label_ids: Sequence[int], orientation: str | None) -> _Volume:
    item = transform({"image": case.image})
    grid, image = Grid.from_meta(item["image"].meta), item["image"].as_tensor()
    class_of = np.zeros(HIGHEST_ID + 1, np.uint8 if len(label_ids) <= 256 else np.int32)
    class_of[list(label_ids)] = range(len(label_ids))
    classes = class_of[
        resample_labels(grid.upright(read_label(case.label, item["image_scan"], orientation)), grid.shape)
    ]
    labelled = np.argwhere(classes)
    found = classes[tuple(labelled.T)]
    counts = np.bincount(found, minlength=len(label_ids))
    counts[0] = classes.size - len(found)
    rng = np.random.default_rng(0)
    places = {int(c): rng.choice(labelled[found == c], _PLACES_PER_CLASS) for c in np.unique(found)}
    return _Volume(image.half(), torch.from_numpy(classes)[None], float(image.amin()), counts, places)
