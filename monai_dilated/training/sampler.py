"""Drawing training crops."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from monai_dilated.data.cache import CachedCase
from monai_dilated.errors import InputError
from monai_dilated.shards import current_shard
from monai_dilated.transforms.slices import crop_or_pad, slab, slices_with_context


class PatchSampler(IterableDataset):
    """An endless stream of batches of crops, somewhat larger than the patch.

    A batch depends on the seed, its step and the process's rank alone, so a run can resume at `first_step`.

    Args:
        data: the training cases.
        roi_size, context_slices: as in `StreamingInferer`.
        batch_size: the crops in a batch, for each process.
        foreground_share: the share of crops that hold a chosen label, each label as often as any other.
        overhang: the share of a patch that may reach past the scan's edge.
        margin: the share of a patch that is added on each side, so that rotation and zoom find real voxels.
            Beyond it, they repeat the crop's edge.
    """

    def __init__(
        self,
        data: Sequence[CachedCase],
        roi_size: Sequence[int],
        context_slices: int,
        batch_size: int,
        foreground_share: float = 2 / 3,
        overhang: float = 0.1,
        seed: int = 0,
        margin: float = 0.2,
    ) -> None:
        self.data, self.roi_size, self.context_slices = data, np.array(roi_size), context_slices
        self.batch_size, self.foreground_share, self.overhang, self.seed = batch_size, foreground_share, overhang, seed
        self.margin, self.shard, self.first_step = margin, current_shard(), 0
        self._held: dict[tuple[Path, str], Tensor] = {}
        self._device = torch.device("cpu")
        self.class_counts = np.sum([case.counts for case in data], axis=0) if data else np.ones(1)
        self.holders = {c: [case for case in data if case.counts[c]] for c in np.flatnonzero(self.class_counts[1:]) + 1}
        if data and not self.holders:
            raise InputError(
                "No training case has a labelled voxel on the network's grid. Add cases, or lower spacing_mm."
            )

    @property
    def epoch_length(self) -> int:
        """The steps in an epoch: as many patches as there are slices, or in 3D as would tile the scans."""
        in_3d = len(self.roi_size) == 3
        patches = sum(np.ceil(case.shape / self.roi_size).prod() if in_3d else case.shape[2] for case in self.data)
        return max(math.ceil(patches / self.batch_size / self.shard.count), 1)

    def hold_on(self, device: torch.device) -> None:
        """Keep as many cases on a GPU as fit a quarter of its free memory: it would wait for crops from the disk."""
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else 0
        self._device = device
        for case in self.data if room else ():
            parts = {part: case.open(part) for part in ("image", "classes")}
            room -= sum(tensor.nbytes for tensor in parts.values())
            if room < 0:
                break
            self._held |= {(case.folder, part): tensor.to(device) for part, tensor in parts.items()}
            self._held[case.folder, "places"] = case.open("places").clone()

    def _open(self, case: CachedCase, part: str) -> Tensor:
        return self._held[case.folder, part] if (case.folder, part) in self._held else case.open(part)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return map(self.batch, count(self.first_step))

    def batch(self, step: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, step, self.shard.rank])
        images, labels = zip(*(self._crop(rng) for _ in range(self.batch_size)))
        return {"image": torch.stack(images), "label": torch.stack(labels)}

    def _crop(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        roi, dims = self.roi_size, len(self.roi_size)
        if rng.random() < self.foreground_share:
            chosen = rng.choice(list(self.holders))
            case = self.holders[chosen][rng.integers(len(self.holders[chosen]))]
            place = rng.choice(self._open(case, "places")[chosen].numpy())
        else:
            case = self.data[int(rng.integers(len(self.data)))]
            place = rng.integers(case.shape)
        # Any start that keeps the place inside the patch, and the patch near the scan, is as likely as any other.
        spare, overhang = case.shape[:dims] - roi, (roi * self.overhang).astype(int)
        lowest = np.maximum(np.minimum(spare // 2, 0) - overhang, place[:dims] - roi + 1)
        highest = np.minimum(np.maximum(spare // 2, spare) + overhang, place[:dims])
        margin = (roi * self.margin).astype(int)
        start, size = (rng.integers(lowest, highest + 1) - margin).tolist(), (roi + 2 * margin).tolist()
        image, classes = self._open(case, "image"), self._open(case, "classes")
        if dims == 2:
            image = slices_with_context(image, torch.tensor(place[2:]), self.context_slices)[0]
            classes = classes[..., place[2]]
        else:
            image, classes, start[2] = slab(image, start[2], size[2]), slab(classes, start[2], size[2]), 0
        image, classes = crop_or_pad(image, start, size, case.fill), crop_or_pad(classes, start, size, 0)
        return image.to(self._device), classes.to(self._device)
