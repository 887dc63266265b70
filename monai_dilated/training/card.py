"""The model card of a trained bundle."""

import numpy as np

from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.text import plain_for_markdown
from monai_dilated.io.scan import show_shape
from monai_dilated.training.monitor import Status


def model_card(network: str, plan: Plan, status: Status, train_cases: int, val_cases: int) -> str:
    clip = plan.intensity.clip
    values = f"clipped to {clip[0]:g}..{clip[1]:g}, then standardised" if clip else "standardised scan by scan"
    kind = "CT in Hounsfield units" if plan.intensity.hounsfield else f"{plan.channels} channel(s)"
    dice = np.full(len(plan.labels) - 1, np.nan) if status.dice is None else status.dice
    rows = [
        f"| {label.id} | {plain_for_markdown(label.name)} | {'not scored' if np.isnan(score) else f'{score:.3f}'} |"
        for label, score in zip(plan.labels[1:], dice)
    ]
    unfinished = f" **Training stopped at {status.progress:.0%} of its schedule.**" if status.progress < 1 else ""
    lines = [
        f"# A trained {plain_for_markdown(network)}",
        "",
        f"For research only: this is not a medical device. Look at its masks before you use them.{unfinished}",
        "",
        "    monai-dilated segment SCANS --model THIS_FOLDER -o MASKS",
        "",
        f"- Trained for {status.steps} steps on {train_cases} cases; {val_cases} more were kept for validation.",
        f"- Input: {kind}, {values}.",
        f"- Planned spacing: {show_shape(plan.spacing_mm)} mm.",
        "- `configs/train.json` holds the whole recipe.",
        "- `training/` holds the cases' names and the validation report, with pictures: share the bundle without it.",
        "",
        "| Id | Label | Validation Dice |",
        "|---|---|---|",
    ]
    return "\n".join([*lines, *rows, ""])
