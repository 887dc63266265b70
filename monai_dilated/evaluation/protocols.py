"""The papers' own ways of scoring, flaws included, so that figures can stand beside published ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from monai_dilated.evaluation.metrics import overlap_scores
from monai_dilated.evaluation.overlap import mean_of_present
from monai_dilated.evaluation.scores import Scores, Target

SYNAPSE_ORGANS = {
    8: "aorta",
    4: "gallbladder",
    3: "left kidney",
    2: "right kidney",
    6: "liver",
    11: "pancreas",
    1: "spleen",
    7: "stomach",
}


def synapse(scores: Scores, labels: Sequence[Target]) -> list[dict[str, Any]]:
    """The usual Synapse script: HD95 in voxels; a false organ scores Dice 1, and a missed one HD95 0."""
    rows = []
    for label, name in SYNAPSE_ORGANS.items():
        cases = [scores.row(case, Target(name, (label,))) for case in range(len(scores.pairs))]
        dice = [row["dice"] if row["status"] == "scored" else row["status"] == "false positive" for row in cases]
        rows.append(
            {"name": name, "dice": np.mean(dice), "hd95_voxels": np.mean([r.get("hd95_voxels", 0) for r in cases])}
        )
    return _with_mean(rows)


def pooled(scores: Scores, labels: Sequence[Target]) -> list[dict[str, Any]]:
    """As in STC-UNet's code: voxels are counted over all cases first, so that large cases weigh more."""
    counts = np.array([scores.table(column, labels).sum(axis=0) for column in ("tp", "fp", "fn", "tn")]).T.tolist()
    return _with_mean([{"name": target.name} | overlap_scores(*own) for target, own in zip(labels, counts)])


def _with_mean(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    means = {key: float(mean_of_present(np.array([row[key] for row in rows]))) for key in rows[0] if key != "name"}
    return [*rows, {"name": "mean"} | means]


PROTOCOLS: dict[str, Callable] = {"synapse": synapse, "pooled": pooled}
