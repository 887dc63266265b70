"""All metrics of one case. `docs/evaluate.md` defines them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from monai_dilated.data.runs import Runs
from monai_dilated.evaluation.surface import both_distances, surface_voxels

NAN = math.nan
MEANS = (
    *("dice", "iou", "sensitivity", "specificity", "precision", "accuracy"),
    *("hd_mm", "hd95_mm", "assd_mm", "surface_dice", "abs_volume_error_ml"),
)
LESIONS = ("lesions_found", "lesions_missed", "lesions_false")
COLUMNS = (*MEANS, "volume_error_ml", "mask_ml", "truth_ml", *LESIONS, "tp", "fp", "fn", "tn")


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]
    matrix_mm: np.ndarray  # from steps of a voxel to mm

    @property
    def diagonal_mm(self) -> float:
        return float(np.linalg.norm(self.matrix_mm[:, np.array(self.shape) > 1] * [n for n in self.shape if n > 1]))


def overlap_scores(tp: int, fp: int, fn: int, tn: int) -> dict[str, float]:
    """A ratio with nothing to count is NaN, but a missed label has a precision of 0."""

    def ratio(part: float, rest: float) -> float:
        return part / (part + rest) if part + rest else NAN

    return {
        "dice": ratio(2 * tp, fp + fn),
        "iou": ratio(tp, fp + fn),
        "sensitivity": ratio(tp, fn),
        "specificity": ratio(tn, fp),
        "precision": ratio(tp, fp) if tp + fp or not fn else 0.0,
        "accuracy": ratio(tp + tn, fp + fn),
    }


def count_scores(tp: int, fp: int, fn: int, geometry: Geometry) -> dict[str, float | str]:
    """The status, and all that follows from counting voxels. A label that neither has gets no scores."""
    tn, ml = math.prod(geometry.shape) - tp - fp - fn, abs(float(np.linalg.det(geometry.matrix_mm))) / 1000
    row: dict[str, float | str] = {**dict.fromkeys(MEANS, NAN), **dict.fromkeys(LESIONS, 0)}
    row |= {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "mask_ml": (tp + fp) * ml, "truth_ml": (tp + fn) * ml}
    row |= {"volume_error_ml": (fp - fn) * ml, "status": "both empty"}
    if tp + fp + fn:
        row |= overlap_scores(tp, fp, fn, tn) | {"abs_volume_error_ml": abs(fp - fn) * ml}
        row["status"] = "missed" if not tp + fp else "false positive" if not tp + fn else "scored"
    return row


def score_labels(
    mask: np.ndarray, truth: np.ndarray, geometry: Geometry, tolerance_mm: float, voxel_hd95: bool = False
) -> dict[int, dict[str, float | str]]:
    """The row of each id that the mask or the truth holds. `voxel_hd95` adds the usual Synapse script's HD95."""

    def describe(ids: np.ndarray) -> tuple[Runs, np.ndarray, np.ndarray]:
        runs = Runs(ids)
        runs.pieces  # noqa: B018  (computed here, on this thread)
        return runs, *surface_voxels(ids)

    def score(label: int) -> dict[str, float | str]:
        tp, *sizes = (int(runs.lengths[runs.ids == label].sum()) for runs in (common, found[0], true[0]))
        row = count_scores(tp, sizes[0] - tp, sizes[1] - tp, geometry)
        (_, false), (hit, missed) = (_pieces_touched(side[0], common, label) for side in (found, true))
        row |= dict(zip(LESIONS, (hit, missed, false)))
        if not all(sizes):
            return row | dict.fromkeys(("hd_mm", "hd95_mm", "assd_mm"), geometry.diagonal_mm) | {"surface_dice": 0.0}
        a, b = (index[ids == label] for _, index, ids in (found, true))
        if voxel_hd95:
            row["hd95_voxels"] = float(np.percentile(np.concatenate(both_distances(a, b, mask.shape, np.eye(3))), 95))
        return row | _distance_scores(both_distances(a, b, mask.shape, geometry.matrix_mm), tolerance_mm)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found, true = pool.map(describe, (mask, truth))
        common = Runs(mask * (mask == truth))
        labels = np.union1d(found[0].ids, true[0].ids).tolist()
        return dict(zip(labels, pool.map(score, labels)))


def _distance_scores(directed: Sequence[np.ndarray], tolerance_mm: float) -> dict[str, float]:
    pooled = np.concatenate(directed)
    return {
        "hd_mm": float(pooled.max()),
        "hd95_mm": max(float(np.percentile(distances, 95)) for distances in directed),
        "assd_mm": float(pooled.mean()),
        "surface_dice": float(np.mean(pooled <= tolerance_mm + 1e-4)),  # headers store spacings in float32
    }


def _pieces_touched(runs: Runs, common: Runs, label: int) -> tuple[int, int]:
    """How many of a label's connected pieces hold a voxel of `common`, and how many hold none."""
    holders = np.searchsorted(runs.starts, common.starts[common.ids == label], side="right") - 1
    touched = len(np.unique(runs.pieces[holders]))
    return touched, len(np.unique(runs.pieces[runs.ids == label])) - touched
