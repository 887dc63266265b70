"""Overlap of a mask with the truth."""

from collections.abc import Sequence

import numpy as np


def dice_by_label(mask: np.ndarray, truth: np.ndarray, label_ids: Sequence[int]) -> np.ndarray:
    """2TP / (2TP + FP + FN) of each id: 0 if only one of the two has it, and NaN if neither has."""
    either = (mask > 0) | (truth > 0)
    mask, truth = mask[either], truth[either]
    found, true, both = (
        np.bincount(x, minlength=max(label_ids) + 1)[list(label_ids)] for x in (mask, truth, mask[mask == truth])
    )
    return np.divide(2 * both, found + true, out=np.full(len(label_ids), np.nan), where=found + true > 0)


def mean_of_present(scores: np.ndarray) -> np.ndarray:
    """The mean along the first axis, leaving out NaN; NaN where nothing is left."""
    return np.ma.masked_invalid(scores).mean(axis=0, keepdims=True).filled(np.nan)[0]
