"""The model card of a trained bundle."""

import math
from collections.abc import Sequence
from itertools import repeat

from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.text import plain_for_markdown
from monai_dilated.training.monitor import Standing


def model_card(network: str, plan: Plan, train_cases: int, val_cases: int, progress: float, standing: Standing) -> str:
    origin = f"The weights of step {standing.best_step}, trained on {train_cases} cases."
    if val_cases:
        origin += f" They were the best on {val_cases} validation case(s), so the scores below flatter them a little."
    if progress < 1:
        origin += f" **Training stopped at {progress:.0%} of its schedule.**"
    return _card(f"A trained {plain_for_markdown(network)}", origin, plan, standing.dice_by_label)


def ensemble_card(plan: Plan, folds: int, dice: Sequence[float]) -> str:
    origin = "Each case was scored by the one fold that did not train on it. MONAI's other tools use `fold_0` alone."
    return _card(f"An ensemble of {folds} folds", origin, plan, dice)


def _card(title: str, origin: str, plan: Plan, dice: Sequence[float]) -> str:
    kind = "CT in Hounsfield units" if plan.intensity.hounsfield else f"{plan.channels} channel(s)"
    lines = [
        f"# {title}",
        "",
        "For research only: this is not a medical device. Look at its masks before you use them.",
        "",
        "    monai-dilated segment SCANS --model THIS_FOLDER -o MASKS",
        "",
        f"- {origin}",
        f"- Input: {kind}, {plan.intensity}, {plan.resolution}.",
        "- `configs/train.json` holds the whole recipe.",
        "- Folders named `training` hold the cases' names and pictures: share the bundle without them.",
        "",
        "| Id | Label | Validation Dice |",
        "|---|---|---|",
    ]
    for label, score in zip(plan.labels[1:], dice or repeat(math.nan)):
        shown = "not scored" if math.isnan(score) else f"{score:.3f}"
        lines.append(f"| {label.id} | {plain_for_markdown(label.name)} | {shown} |")
    return "\n".join([*lines, ""])
