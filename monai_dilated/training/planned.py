"""The `plan` entry of a training config: the values from the data that its components refer to."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.plan import Plan
from monai_dilated.data.audit import CaseSummary
from monai_dilated.data.organs import has_no_sides, mirrored_classes
from monai_dilated.data.planning import derive_patch, is_coarsened, is_isotropic
from monai_dilated.data.tokens import derive_tokens
from monai_dilated.errors import InputError, describe
from monai_dilated.io.scan import show_shape
from monai_dilated.nets.dilated_unet import SIZES
from monai_dilated.shards import current_shard
from monai_dilated.training.memory import fitting_batch


def spatial_dims(config: Config) -> int:
    return len(config["roi_size"]) if config["roi_size"] else config.values["network_def"].get("spatial_dims", 2)


def apply_planned(config: Config, planned: dict[str, Any]) -> None:
    network = {
        "spatial_dims": len(planned["roi_size"]),
        "in_channels": planned["channels"] * (2 * planned["context_slices"] + 1),
        "out_channels": len(planned["label_ids"]),
    }
    config.update({"plan": planned} | {f"network_def#{key}": value for key, value in network.items()})


def apply_stand_in(config: Config) -> None:
    """Values that let the components be built, and so checked, before any data is read."""
    dims = spatial_dims(config)
    stand_in = {"roi_size": config["roi_size"] or [32] * dims, "context_slices": config["context_slices"] * (dims == 2)}
    stand_in["flip_axes"] = [0] if config["flip_axes"] == "auto" else config["flip_axes"]
    stand_in |= derive_tokens(stand_in["roi_size"], [1, 1, 1], _levels(config))
    apply_planned(config, config.values["plan"] | stand_in)


def derive_planned(config: Config, summaries: Sequence[CaseSummary], plan: Plan) -> dict[str, Any]:
    dims = spatial_dims(config)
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
        "roi_size": config["roi_size"] or derive_patch(summaries, plan.spacing_mm, dims, config.device().type == "cpu"),
        "context_slices": config["context_slices"] if dims == 2 and not plan.pictures else 0,
        "isotropic": is_isotropic(plan.spacing_mm),
    }
    coarsened = is_coarsened(summaries, plan.spacing_mm)
    planned |= derive_tokens(planned["roi_size"], plan.spacing_mm, _levels(config), coarsened)
    apply_planned(config, config.values["plan"] | planned)
    planned["batch_size"] = config["batch_size"] or min(current_shard().gather(_measure_batch(config)))
    return planned


def _levels(config: Config) -> int | None:
    """As many as the config gives the network, if it does."""
    depths = config.values["network_def"].get("depths")
    depths = SIZES.get(depths) if isinstance(depths, str) else depths
    return len(depths) if isinstance(depths, (list, tuple)) else None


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
