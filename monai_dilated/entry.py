"""What the `initialize` and `run` entries of the bundles' configs call."""

from pathlib import Path

from monai_dilated.bundle.options import EVALUATE_OPTIONS, SEGMENT_OPTIONS, TRAIN_OPTIONS
from monai_dilated.bundle.workflow import complete_workflow, on_command_line, run_job
from monai_dilated.evaluation.job import run_evaluation
from monai_dilated.inference.job import run_segmentation
from monai_dilated.runtime import SEGMENTING_BLOCK, TRAINING_BLOCK, keep_freed_memory
from monai_dilated.training.job import run_training

__all__ = ["complete_workflow", "evaluate_from_config", "segment_from_config", "train_from_config"]


def train_from_config() -> Path:
    if on_command_line():
        keep_freed_memory(TRAINING_BLOCK)
    return run_job(run_training, "train", TRAIN_OPTIONS)


def segment_from_config() -> list[Path]:
    if on_command_line():
        keep_freed_memory(SEGMENTING_BLOCK)
    return run_job(run_segmentation, "inference", SEGMENT_OPTIONS)


def evaluate_from_config() -> dict[str, list[dict]]:
    return run_job(run_evaluation, "evaluate", EVALUATE_OPTIONS)
