"""Validation: whole scans through the bundle's own inferer, scored against the untouched labels."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import nn

from monai_dilated.data.cases import Case, read_label
from monai_dilated.evaluation.overlap import dice_by_label, mean_of_present
from monai_dilated.inference.cohort import predict_mask
from monai_dilated.io.sources import write_mask


class CaseValidator(Evaluator):
    """Leaves `dice` (one per label after background) and `unseen` (ids in no mask) in `state.metrics`."""

    def __init__(
        self,
        device: str | torch.device,
        data: Sequence[Case],
        network: nn.Module,
        preprocessing: Callable,
        inferer: Inferer,
        postprocessing: Callable,
        label_ids: Sequence[int],
        orientation: str | None = None,
    ) -> None:
        super().__init__(device, data, decollate=False)
        self.cases = data
        self.network, self.label_ids, self.orientation = network, label_ids[1:], orientation
        self.preprocessing, self.inferer, self.postprocessing = preprocessing, inferer, postprocessing
        self._scores: list[np.ndarray] = []
        self._unseen: set[int] = set()
        self.mask_dir: Path | None = None  # where to save the masks

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self._scores, self._unseen = [], set(self.label_ids)
        super().run(global_epoch)
        dice = mean_of_present(np.array(self._scores))
        unseen = [i for i, score in zip(self.label_ids, dice) if i in self._unseen and score == 0]
        self.state.metrics.update(dice=dice, mean_dice=float(mean_of_present(dice)), unseen=unseen)

    def _iteration(self, engine: Any, case: Any) -> dict:
        item = self.preprocessing({"image": case.image})
        mask = predict_mask(item, self.network, self.inferer, self.postprocessing, self.state.device)
        self._scores.append(
            dice_by_label(mask, read_label(case.label, item["image_scan"], self.orientation), self.label_ids)
        )
        if self.mask_dir is not None:
            write_mask(self.mask_dir / case.image.mask_name, mask, item["image_scan"], self.label_ids)
        self._unseen -= set(np.unique(mask[mask > 0]).tolist())
        return {}
