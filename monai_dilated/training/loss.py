"""The training loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class BalancedDiceCELoss(nn.Module):
    """Cross entropy plus soft Dice over the batch, without background. It takes logits and classes `(B, 1, ...)`.

    In a short run small organs can fail to appear at all, so cross entropy starts with each class weighted by its
    frequency to the power `-balance`. The weights fade to 1 as `progress` goes from 0 to 1, or the organs would
    come out too large. Unlike MONAI's `DiceCELoss` it builds no one-hot volume and takes the softmax once.
    """

    def __init__(self, class_counts: Sequence[float], balance: float = 0.5) -> None:
        super().__init__()
        counts = np.asarray(class_counts, float)
        self.rarity = torch.tensor(counts.max() / np.where(counts > 0, counts, counts.max()), dtype=torch.float32)
        self.balance, self.progress = balance, 0.0

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        log_p = logits.log_softmax(1, dtype=torch.float32)
        # Summed row by row: on a GPU, adding every voxel to one total for its class would make them wait in line.
        rows = target.long().flatten(0, 2).flatten(1)
        log_p_true = log_p.gather(1, target.long()).reshape(rows.shape)

        def by_class(values: Tensor) -> Tensor:
            return values.new_zeros(len(rows), logits.shape[1]).scatter_add(1, rows, values).sum(0)

        true = by_class(torch.ones_like(log_p_true))
        self.rarity = self.rarity.to(logits.device)
        weights = self.rarity ** (self.balance * (1 - self.progress))
        cross_entropy = -(weights * by_class(log_p_true)).sum() / (weights * true).sum()
        dice = (2 * by_class(log_p_true.exp()) + 1e-5) / (log_p.exp().sum((0, *range(2, log_p.ndim))) + true + 1e-5)
        return cross_entropy + 1 - dice[1:].mean()
