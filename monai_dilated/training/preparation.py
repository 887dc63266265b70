"""All that comes before training: checking the options and the data, and planning. `check` is this alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.options import TRAIN_OPTIONS
from monai_dilated.bundle.plan import Plan
from monai_dilated.data.audit import CaseSummary, audit
from monai_dilated.data.description import HIGHEST_ID, modality_of, read_description
from monai_dilated.data.lists import list_cases
from monai_dilated.data.organs import has_no_sides, mirrored_classes, organ_ids
from monai_dilated.data.planning import Choices, derive_patch, derive_plan, is_isotropic
from monai_dilated.data.splits import split_cases
from monai_dilated.data.tokens import derive_tokens
from monai_dilated.errors import InputError, describe
from monai_dilated.io.challenges import KITS_NAMES, is_kits
from monai_dilated.io.scan import show_shape
from monai_dilated.nets.dilated_unet import SIZES
from monai_dilated.shards import current_shard
from monai_dilated.training.finetune import Parent
from monai_dilated.training.history import tensorboard_writer
from monai_dilated.training.memory import fitting_batch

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


@dataclass(frozen=True)
class Prepared:
    summaries: list[CaseSummary]
    plan: Plan
    planned: dict[str, Any]  # the config's `plan` entry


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
    dims = _spatial_dims(config)
    if parent and dims != config.values["network_def"]["spatial_dims"]:
        raise InputError(f"{parent.config.root}: is not a {dims}D model. Leave --roi_size out.")
    stand_in = {"roi_size": config["roi_size"] or [32] * dims, "context_slices": config["context_slices"] * (dims == 2)}
    stand_in["flip_axes"] = [0] if config["flip_axes"] == "auto" else config["flip_axes"]
    apply_planned(config, config.values["plan"] | stand_in | _tokens(config, stand_in["roi_size"], [1, 1, 1]))
    for key in ("network_def", "preprocessing", "inferer", "postprocessing", "augmentation"):
        config[key]
    return parent


def prepare(config: Config, parent: Parent | None, read_tests: bool = False) -> Prepared:
    listing, shard = list_cases(config.path("dataset_dir")), current_shard()
    description = read_description(listing.description, config.values["labels"])
    if config["ignore_label"] is not None:
        names = description.label_names and {
            i: n for i, n in description.label_names.items() if i != config["ignore_label"]
        }
        description = replace(description, label_names=names, ignore_label=config["ignore_label"])
    if config["modality"] is not None:
        description = replace(description, modality=modality_of(config["modality"]))
    summaries = audit(listing, description, config["orientation"], shard, read_tests)

    dims = _spatial_dims(config)
    chosen = {key: config[key] for key in _LISTS}
    if config["organ"] == "kidney" and not description.label_names and is_kits([s.case.label for s in summaries]):
        found = {0, *(i for summary in summaries for i in summary.volumes_ml)}
        description = replace(description, label_names={i: KITS_NAMES.get(i, f"label {i}") for i in sorted(found)})
    if config["organ"] and not (chosen["keep_labels"] or config.named_ids("merge_labels")):
        chosen["keep_labels"] = _labels_of_organ(config["organ"], description.label_names or {}, summaries)
    plan = derive_plan(summaries, description, Choices(dims, merge_labels=config.named_ids("merge_labels"), **chosen))
    plan = parent.adapt(plan, keep_intensity=config["clip"] is None) if parent else plan
    # A picture has no spacing, so its size in pixels says nothing of its scale.
    plan = replace(plan, whole_slices=config.flag("whole_slices") or plan.pictures)
    flips = config["flip_axes"]
    if flips == "auto":
        flips = list(range(dims)) if has_no_sides(plan.labels) else []
    swaps = 0 in flips and config["swap_sides"]
    planned = {
        "channels": plan.channels,
        "pictures": plan.pictures,
        "whole_slices": plan.whole_slices,
        "spacing_mm": list(plan.spacing_mm),
        "intensity": asdict(plan.intensity),
        "label_ids": plan.label_ids,
        "flip_axes": flips,
        "mirrored_classes": mirrored_classes(plan.labels) if swaps else None,
        "roi_size": config["roi_size"] or derive_patch(summaries, plan.spacing_mm, dims),
        "context_slices": config["context_slices"] if dims == 2 and not plan.pictures else 0,
        "isotropic": is_isotropic(plan.spacing_mm),
    }
    planned |= _tokens(config, planned["roi_size"], plan.spacing_mm)
    apply_planned(config, config.values["plan"] | planned)
    planned["batch_size"] = config["batch_size"] or min(shard.gather(_measure_batch(config)))
    return Prepared(summaries, plan, planned)


def apply_planned(config: Config, planned: dict[str, Any]) -> None:
    network = {
        "spatial_dims": len(planned["roi_size"]),
        "in_channels": planned["channels"] * (2 * planned["context_slices"] + 1),
        "out_channels": len(planned["label_ids"]),
    }
    config.update({"plan": planned} | {f"network_def#{key}": value for key, value in network.items()})


def run_check(config: Config) -> Plan:
    """Check the data, its test scans too, and print what it holds and the plan that training would use."""
    with torch.random.fork_rng():
        prepared = prepare(config, check_options(config), read_tests=True)
    summaries, plan = prepared.summaries, prepared.plan
    fold = 0 if config["fold"] == "all" else config["fold"]
    train, validation = split_cases(summaries, config["val_fraction"], fold, config["folds"], config["seed"])
    spacings = np.array([summary.spacing_mm for summary in summaries]).round(2)
    print(f"No problem found in {len(summaries)} cases: {len(train)} to train on, {len(validation)} to validate.")
    print(
        f"Spacing from {show_shape(spacings.min(0))} to {show_shape(spacings.max(0))} mm; {plan.channels} channel(s)."
    )
    if copies := len(summaries) - len({summary.scan_digest for summary in summaries}):
        print(f"{copies} scan(s) are copies of others; each stays in the split of its twin.")
    for label in plan.labels[1:]:
        cases = sum(not summary.volumes_ml.keys().isdisjoint((label.id, *label.merged_ids)) for summary in summaries)
        sizes = ", {:g} to {:g} mL".format(*label.volume_ml) if label.volume_ml and not plan.pictures else ""
        print(f"{label.id:5} {label.name}: in {cases} case(s){sizes}")
    print(describe_plan(plan, prepared.planned))
    return plan


def describe_plan(plan: Plan, planned: dict[str, Any]) -> str:
    patches = f"batches of {planned['batch_size']} patches of {show_shape(planned['roi_size'])}"
    return f"Plan: {plan.resolution}; values {plan.intensity}; {patches}."


def _labels_of_organ(organ: object, names: dict[int, str], summaries: list[CaseSummary]) -> list[int] | None:
    present = {i: name for i, name in names.items() if any(i in summary.volumes_ml for summary in summaries)}
    own, lesions = organ_ids(present, str(organ))
    if own and len(own + lesions) < len(present):
        listed = ", ".join(names[i] for i in own + lesions)
        current_shard().say(f"Learning only {listed}. For all labels, add --organ null.")
    return own + lesions or None


def _tokens(config: Config, roi_size: Sequence[int], spacing_mm: Sequence[float]) -> dict[str, Any]:
    """For as many levels as the config gives the network, if it does."""
    depths = config.values["network_def"].get("depths")
    depths = SIZES.get(depths) if isinstance(depths, str) else depths
    return derive_tokens(roi_size, spacing_mm, len(depths) if isinstance(depths, (list, tuple)) else None)


def _spatial_dims(config: Config) -> int:
    return len(config["roi_size"]) if config["roi_size"] else config.values["network_def"].get("spatial_dims", 2)


def _measure_batch(config: Config) -> int:
    patch = (config.values["network_def"]["in_channels"], *config.values["plan"]["roi_size"])
    try:
        return fitting_batch(config["network_def"], patch, config.device(), config["precision"])
    except torch.OutOfMemoryError:
        raise InputError(
            f"The GPU ran out of memory on one patch of {show_shape(patch[1:])}. "
            "Close other programs that use it, or lower --roi_size."
        ) from None
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"network_def fails on a patch of {show_shape(patch[1:])} ({describe(error)[:120]}). "
            "Give a --roi_size that it takes."
        ) from error
