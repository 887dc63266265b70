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
        classes = logits.shape[1]
        log_p, target = logits.flatten(2).log_softmax(1, dtype=torch.float32), target.flatten(2).long()
        log_p_true, flat = log_p.gather(1, target).flatten(), target.flatten()
        true = flat.bincount(minlength=classes)
        weights = self.rarity.to(logits.device) ** (self.balance * (1 - self.progress))
        cross_entropy = -(weights[flat] * log_p_true).sum() / (weights * true).sum()
        both = log_p.new_zeros(classes).index_add(0, flat, log_p_true.exp())
        dice = (2 * both + 1e-5) / (log_p.exp().sum((0, 2)) + true + 1e-5)
        return cross_entropy + 1 - dice[1:].mean()
