"""A training run: cases -> plan -> trainer -> bundle."""

import time
from dataclasses import asdict, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.options import TRAIN_OPTIONS
from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.writer import check_destination, write_configs, write_weights
from monai_dilated.data.cases import Case, find_cases, read_description, split_cases
from monai_dilated.data.survey import derive_plan, mirrored_classes, summarise
from monai_dilated.errors import InputError
from monai_dilated.evaluation.job import write_results
from monai_dilated.evaluation.results import Results
from monai_dilated.evaluation.scores import Pair, Rules, Scores
from monai_dilated.io.atomic import write_json, write_text
from monai_dilated.io.scan import show_shape
from monai_dilated.io.search import source_of
from monai_dilated.training.card import model_card
from monai_dilated.training.monitor import Monitor, Status
from monai_dilated.training.schedule import Budget

DEFAULT_EPOCHS = 100
_ENTRIES = ("imports", "run", "train", "validate", "bundle_root", "postprocessing", "network")


def starting_network(network: nn.Module, pretrained: bool | str, device: str | torch.device) -> nn.Module:
    """The network on its device, with ImageNet weights if they are asked for and it can take them."""
    if pretrained and hasattr(network, "load_imagenet"):
        network.load_imagenet(pretrained)  # type: ignore[operator]
    elif pretrained not in (True, False, None):
        raise InputError(f"{type(network).__name__} cannot take ImageNet weights. Leave --pretrained out.")
    return network.to(device)


def run_training(config: Config) -> Path:
    """Train as the config says, and return the folder of the new bundle."""
    started = time.monotonic()
    _check_options(config)
    data, output = config.path("dataset_dir"), config.path("output_dir")
    check_destination(config, output)
    cases = find_cases(data)
    train_cases, val_cases = split_cases(cases, config["val_fraction"], config["seed"])
    with torch.random.fork_rng():
        _check_components(config)
        plan = _make_plan(config, data, cases)
        config.update(_planned_entries(config, plan))
        print(
            f"{len(train_cases)} training and {len(val_cases)} validation cases, at {show_shape(plan.spacing_mm)} mm."
        )
        write_configs(config, plan, output)
        names = {"train": [case.name for case in train_cases], "validation": [case.name for case in val_cases]}
        write_json(output / "training/split.json", names)

        epochs = config["epochs"] or (None if config["minutes"] else DEFAULT_EPOCHS)
        config.update({"train#dataset#data": train_cases, "validate#evaluator#data": val_cases, "epochs": epochs})
        torch.manual_seed(config["seed"])
        network, trainer = config["network"], config["train#trainer"]
        if config["pretrained"] and not hasattr(network, "load_imagenet"):
            print(f"{type(network).__name__} has no ImageNet weights, so it trains from scratch.")
        trainer.budget = Budget(trainer.budget.steps, config["minutes"], started)

        def save(status: Status) -> None:
            write_weights(network, output)
            card = model_card(type(network).__name__, plan, status, len(train_cases), len(val_cases))
            write_text(output / "docs/README.md", card)

        validator = config["validate#evaluator"] if val_cases else None
        if validator is not None:
            validator.mask_dir = output / "training/validation/masks"
        with Monitor(trainer, validator, plan, config["validations"], save).bar:
            trainer.run()
    if validator is not None:
        _report(val_cases, validator.mask_dir, plan, config["orientation"])
    print(f"The trained bundle is in {output}")
    return output


def _report(cases: list[Case], masks: Path, plan: Plan, orientation: str | None) -> None:
    pairs = [Pair(case.label, source_of(masks / case.image.mask_name), case.image) for case in cases]
    rules = Rules({label.id: label.name for label in plan.labels}, only_named=True, orientation=orientation)
    scores = Scores(pairs, rules)
    if scores.ids & rules.names.keys():
        write_results(Results(scores, rules, [case.name for case in cases]), masks.parent, pictures=8)


def _check_options(config: Config) -> None:
    config.check_options([*_ENTRIES, *TRAIN_OPTIONS])
    config.device()
    for key, kind, lowest in [("epochs", Integral, 1), ("minutes", Real, 0.001)]:
        if config[key] is not None:
            config.number(key, kind, lowest)
    for key, lowest in [("batch_size", 1), ("validations", 1), ("context_slices", 0), ("seed", 0)]:
        config.number(key, Integral, lowest)
    config.number("learning_rate")
    config.number("val_fraction", below=1)
    config.flag("whole_slices")
    config.flag("swap_sides")
    lists = [
        ("roi_size", Integral, lambda v: len(v) in (2, 3) and min(v) > 0, "two or three lengths, such as [224,224]"),
        ("spacing_mm", Real, lambda v: len(v) == 3 and min(v) > 0, "three positive numbers, such as [1.5,1.5,3]"),
        ("clip", Real, lambda v: len(v) == 2 and v[0] < v[1], "a low and a high value, such as [-125,275]"),
        ("keep_labels", Integral, len, "a list of label ids, such as [1,6]"),
    ]
    for key, kind, fits, expected in lists:
        value = config[key]
        is_valid = isinstance(value, list) and all(isinstance(item, kind) for item in value) and fits(value)
        if not is_valid and (value is not None or key == "roi_size"):
            raise InputError(f"--{key} must be {expected}, got {value!r}.")
    if len(config["roi_size"]) == 3 and config["context_slices"]:
        raise InputError("A 3D network takes no context slices. Add --context_slices 0.")


def _check_components(config: Config) -> None:
    """Build what needs no data, so that a wrong setting or missing weights are found before the slow work."""
    config.update(_network_entries(config, channels=1, classes=2))
    for key in ("network", "optimizer", "preprocessing", "inferer", "postprocessing", "augmentation"):
        config[key]


def _make_plan(config: Config, data: Path, cases: list[Case]) -> Plan:
    description = read_description(data / "dataset.json")
    summaries = [summarise(case, config["orientation"]) for case in tqdm(cases, "Checking", leave=False, disable=None)]
    plan = derive_plan(summaries, description, config["roi_size"], config["keep_labels"], config["clip"])
    return plan if config["spacing_mm"] is None else replace(plan, spacing_mm=tuple(config["spacing_mm"]))


def _network_entries(config: Config, channels: int, classes: int) -> dict[str, int]:
    return {
        "network_def#spatial_dims": len(config["roi_size"]),
        "network_def#in_channels": channels * (2 * config["context_slices"] + 1),
        "network_def#out_channels": classes,
    }


def _planned_entries(config: Config, plan: Plan) -> dict[str, Any]:
    swaps = 0 in config["flip_axes"] and config["swap_sides"]
    planned = {"channels": plan.channels, "spacing_mm": plan.spacing_mm, "intensity": asdict(plan.intensity)}
    planned |= {
        "pictures": plan.pictures,
        "label_ids": plan.label_ids,
        "mirrored_classes": mirrored_classes(plan.labels) if swaps else None,
    }
    return {"plan": planned} | _network_entries(config, plan.channels, len(plan.labels))
