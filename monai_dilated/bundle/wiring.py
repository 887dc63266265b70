"""What all bundles share, so that a config need hold only its own choices.

An entry whose `_target_` is listed here gets the listed arguments, unless it has them. A trained bundle's configs
are written with everything filled in.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from monai_dilated.bundle.options import EVALUATE_OPTIONS, SEGMENT_OPTIONS, TRAIN_OPTIONS, Option


def _own(*names: str) -> dict[str, str]:
    return {name: f"@{name}" for name in names}


def _planned(*names: str) -> dict[str, str]:
    return {name: f"@plan#{name}" for name in names}


_ARGUMENTS: dict[str, dict[str, Any]] = {
    "starting_network": {"network": "@network_def"} | _own("pretrained", "device"),
    "BalancedDiceCELoss": {"class_counts": "$@train#dataset.class_counts"},
    "MuonAdamW": {"network": "@network", "out_channels": "@network_def#out_channels", "lr": "@learning_rate"},
    "PatchAugmentation": _planned("roi_size", "flip_axes", "mirrored_classes", "intensity")
    | {"tilts": "@plan#isotropic"},
    "LoadScand": {"keys": "image"} | _own("orientation"),
    "ToNetworkGridd": {"keys": "image"}
    | _planned("spacing_mm", "intensity", "roi_size", "channels", "pictures", "whole_slices")
    | _own("check_values"),
    "StreamingInferer": _planned("roi_size", "label_ids", "context_slices", "flip_axes", "mirrored_classes")
    | _own("precision", "mirror"),
    "PatchSampler": {"data": []} | _planned("roi_size", "context_slices", "batch_size") | _own("seed"),
    "PatchTrainer": {"max_epochs": "@epochs", "patches": "@train#dataset", "inferer": "@train#inferer"}
    | {"loss_function": "@loss"}
    | _own("device", "augmentation", "network", "optimizer", "schedule", "precision", "seed"),
    "CaseValidator": {"data": [], "inferer": "@validate#inferer", "postprocessing": "@validate#postprocessing"}
    | _own("device", "network", "preprocessing", "orientation"),
    "CohortEvaluator": {"network": "@network_def"}
    | _own("device", "dataset", "inferer", "postprocessing", "largest_component"),
}
# These stand in until training has looked at the data.
_PLAN = {"channels": 1, "pictures": False, "whole_slices": False, "spacing_mm": [1, 1, 1], "intensity": {}}
_PLAN |= {"label_ids": [0, 1], "flip_axes": [], "mirrored_classes": None, "isotropic": True}
_PLAN |= {"roi_size": [224, 224], "context_slices": 0, "batch_size": 1}
_INFERENCE = {
    "preprocessing": {"_target_": "Compose", "transforms": [{"_target_": "LoadScand"}, {"_target_": "ToNetworkGridd"}]},
    "inferer": {"_target_": "StreamingInferer"},
    "postprocessing": {"_target_": "Compose", "transforms": []},
}


def _defaults(options: Mapping[str, Option]) -> dict[str, Any]:
    return {"bundle_root": "."} | {key: option.default for key, option in options.items()}


_ENTRIES: dict[str, dict[str, Any]] = {
    "train": _defaults(TRAIN_OPTIONS)
    | _INFERENCE
    | {
        "plan": _PLAN,
        "network": {"_target_": "starting_network"},
        "train": {
            "dataset": {"_target_": "PatchSampler"},
            "inferer": {"_target_": "SimpleInferer"},
            "trainer": {"_target_": "PatchTrainer"},
        },
        "validate": _own("inferer", "postprocessing") | {"evaluator": {"_target_": "CaseValidator"}},
    },
    "inference": _defaults(SEGMENT_OPTIONS)
    | _INFERENCE
    | {
        "dataset": {"_target_": "Dataset", "data": [], "transform": "@preprocessing"},
        "evaluator": {"_target_": "CohortEvaluator"},
    },
    "evaluate": _defaults(EVALUATE_OPTIONS),
}


def complete(values: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """The config of `kind` (train, inference or evaluate) with all that it leaves out."""
    filled = _fill(dict(values), _ENTRIES[kind])
    if kind == "inference" and is_trained(values):
        return filled | {"evaluator": _connect(filled["evaluator"])}
    filled = _fill(filled, {"plan": _PLAN} if "plan" in filled else {})
    return {key: value if key in ("_meta_", "labels") else _connect(value) for key, value in filled.items()}


def is_trained(inference: Mapping[str, Any]) -> bool:
    """A recipe's inference config refers to a stand-in plan. That of a trained bundle holds literal values."""
    return "plan" not in inference


def _fill(entry: Any, defaults: Any) -> Any:
    """A component is taken as it is; a plain group of entries gets those that it lacks."""
    if not (isinstance(entry, dict) and isinstance(defaults, dict)) or "_target_" in entry:
        return entry
    missing = {key: deepcopy(value) for key, value in defaults.items() if key not in entry}
    return {key: _fill(value, defaults.get(key)) for key, value in entry.items()} | missing


def _connect(entry: Any) -> Any:
    if isinstance(entry, list):
        return [_connect(item) for item in entry]
    if not isinstance(entry, dict):
        return entry
    arguments = _ARGUMENTS.get(str(entry.get("_target_")), {})
    return {key: _connect(value) for key, value in (entry | arguments | entry).items()}
