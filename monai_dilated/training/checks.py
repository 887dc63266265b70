"""Checking the options of training."""

from numbers import Integral, Real

import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.options import TRAIN_OPTIONS
from monai_dilated.data.description import HIGHEST_ID
from monai_dilated.errors import InputError
from monai_dilated.training.finetune import Parent
from monai_dilated.training.history import tensorboard_writer
from monai_dilated.training.planned import apply_stand_in, spatial_dims

_ENTRIES = ("imports", "run", "plan", "train", "validate", "bundle_root", "postprocessing", "network")
_WHOLE_NUMBERS = {"validations": 1, "context_slices": 0, "seed": 0, "folds": 2}
_OPTIONAL_NUMBERS = {"epochs": (Integral, 1), "minutes": (Real, 0.001), "batch_size": (Integral, 1)}
_OPTIONAL_NUMBERS |= {"ignore_label": (Integral, 1)}
_LISTS = {
    "roi_size": (Integral, lambda v: len(v) in (2, 3) and min(v) > 0, "two or three lengths, such as [224,224]"),
    "spacing_mm": (Real, lambda v: len(v) == 3 and min(v) > 0, "three positive numbers, such as [1.5,1.5,3]"),
    "clip": (Real, lambda v: len(v) == 2 and v[0] < v[1], "a low and a high value, such as [-125,275]"),
    "keep_labels": (Integral, len, "a list of label ids, such as [1,6]"),
}


def check_options(config: Config) -> Parent | None:
    """Find a wrong setting before the slow work. Returns the bundle to fine-tune, whose entries are then in force."""
    config.check_options([*_ENTRIES, *TRAIN_OPTIONS])
    config.settle_device()
    for key, lowest in _WHOLE_NUMBERS.items():
        config.number(key, Integral, lowest)
    for key, (kind, least) in _OPTIONAL_NUMBERS.items():
        if config[key] is not None:
            config.number(key, kind, least, HIGHEST_ID + 1 if key == "ignore_label" else torch.inf)
    for key in ("learning_rate", "checkpoint_minutes"):
        config.number(key)
    config.number("val_fraction", below=1)
    if config["fold"] not in (None, "all"):
        config.number("fold", Integral)
    for key in ("whole_slices", "swap_sides", "tensorboard", "half_weights"):
        config.flag(key)
    for key, (kind, fits, expected) in _LISTS.items():
        value = config[key]
        if value is not None and not (
            isinstance(value, list) and all(isinstance(v, kind) for v in value) and fits(value)
        ):
            raise InputError(f"--{key} must be {expected}, got {value!r}.")
    config.named_ids("merge_labels")
    if config["tensorboard"]:
        tensorboard_writer()

    parent = None if config.values["finetune"] is None else Parent(config.path("finetune"))
    config.update(parent.entries(config) if parent else {})
    dims = spatial_dims(config)
    if parent and dims != config.values["network_def"]["spatial_dims"]:
        raise InputError(f"{parent.config.root}: is not a {dims}D model. Leave --roi_size out.")
    apply_stand_in(config)
    for key in ("network_def", "preprocessing", "inferer", "postprocessing", "augmentation"):
        config[key]
    return parent
