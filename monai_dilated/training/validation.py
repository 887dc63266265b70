"""Validation: whole scans through the bundle's own inferer, scored on their own grids."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from monai_dilated.bundle.plan import Plan
from monai_dilated.data.cases import Case, read_label
from monai_dilated.evaluation.overlap import dice_by_label, mean_of_present
from monai_dilated.evaluation.scores import Rules
from monai_dilated.inference.cohort import predict_mask
from monai_dilated.io.sources import write_mask
from monai_dilated.shards import current_shard


class CaseValidator(Evaluator):
    """Scores each case once, in one of the processes, and saves its mask in `mask_dir`.

    It leaves in `state.metrics`: `dice` (one per label after background), `mean_dice`, and `unseen` (ids that are in
    the truth and in no mask).
    """

    mask_dir: Path

    def __init__(
        self,
        device: str | torch.device,
        data: Sequence[Case],
        network: nn.Module,
        preprocessing: Callable,
        inferer: Inferer,
        postprocessing: Callable,
        plan: Plan | None = None,
        orientation: str | None = None,
    ) -> None:
        self.cases, self.shard = data, current_shard()
        super().__init__(device, data[self.shard.rank :: self.shard.count], decollate=False)
        self.network = network
        self.preprocessing = preprocessing
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.rules = Rules.of_plan(plan, orientation=orientation) if plan else Rules()
        self.label_ids = [i for i in self.rules.names if i]
        self._results: list[tuple[np.ndarray, list[int]]] = []

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self._results = []
        if self.state.epoch_length:
            super().run(global_epoch)
        scores, seen = zip(*(result for part in self.shard.gather(self._results) for result in part))
        dice = mean_of_present(np.array(scores))
        unseen = [i for i, score in zip(self.label_ids, dice) if score == 0 and not any(i in ids for ids in seen)]
        self.state.metrics.update(dice=dice, mean_dice=float(mean_of_present(dice)), unseen=unseen)

    def _iteration(self, engine: Any, case: Any) -> dict:
        item = self.preprocessing({"image": case.image})
        scan = item["image_scan"]
        mask = predict_mask(item, self.network, self.inferer, self.postprocessing)
        write_mask(self.mask_dir / case.image.mask_name, mask, scan, self.label_ids)
        mask, truth = self.rules.apply(mask, read_label(case.label, scan, self.rules.orientation))
        self._results.append((dice_by_label(mask, truth, self.label_ids), np.unique(mask[mask > 0]).tolist()))
        return {}
