"""Writing a training run as a complete bundle, whose inference config holds literal values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import nn

from monai_dilated.bundle.config import Config, map_strings, read_json, references, with_referred
from monai_dilated.bundle.model import INFERENCE_ENTRIES, PLAN, WEIGHTS
from monai_dilated.bundle.options import PATH_OPTIONS
from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.text import plain_for_config
from monai_dilated.bundle.wiring import complete
from monai_dilated.io.atomic import atomic_file, copy_file, write_json


def inference_config(values: dict[str, Any], template: dict[str, Any]) -> dict[str, Any]:
    """The template with the four inference entries of training. Its own options stay references."""
    parser = ConfigParser(values)

    def literal(text: str) -> Any:
        is_planned = text.startswith("@") and not references(text) <= template.keys()
        return map_strings(parser[text[1:]], literal) if is_planned else text

    template = {
        key: value for key, value in complete(template, "inference").items() if key not in ("plan", "initialize")
    }
    result = template | {key: map_strings(values[key], literal) for key in INFERENCE_ENTRIES}
    result["imports"] = list(dict.fromkeys([*template["imports"], *values["imports"]]))
    return with_referred(result, values)  # what a user's `$` expression needs


def write_configs(config: Config, plan: Plan, folder: Path, ensemble: Sequence[str] = ()) -> None:
    """Everything but the weights and the model card."""
    # Paths stay out: they name the user's machine, and MONAI would misread some.
    values = config.to_json(key for key in config.values if key != "_meta_")
    values |= dict.fromkeys(values.keys() & PATH_OPTIONS) | {"bundle_root": ".", "resume": False}
    if isinstance(values["pretrained"], str) and Path(values["pretrained"]).is_file():
        values["pretrained"] = True
    metadata = read_json(config.root / "configs/metadata.json")
    metadata |= {
        "monai_version": monai.__version__,
        "pytorch_version": torch.__version__,
        "numpy_version": np.__version__,
    }
    metadata["network_data_format"] = _data_format(plan, values["plan"])

    write_json(folder / PLAN, plan.to_json())
    write_json(folder / "configs/train.json", values)
    write_json(
        folder / "configs/inference.json",
        inference_config(values, read_json(config.root / "configs/inference.json") | {"ensemble": list(ensemble)}),
    )
    write_json(folder / "configs/metadata.json", metadata)
    for name in ("LICENSE", "configs/evaluate.json"):
        copy_file(config.root / name, folder / name)


def _data_format(plan: Plan, planned: dict[str, Any]) -> dict[str, Any]:
    """Of the network, as MONAI's checks and exports expect; `channel_def` is by label id, as MONAI Label expects."""
    shared = {"type": "image", "spatial_shape": planned["roi_size"], "dtype": "float32", "value_range": []}
    shared["is_patch_data"] = not plan.whole_slices
    offsets = range(-planned["context_slices"], planned["context_slices"] + 1)
    inputs = [f"channel {i}" + (f", slice {z:+}" if z else "") for i in range(plan.channels) for z in offsets]
    kind = ("hounsfield", "CT") if plan.intensity.hounsfield else ("magnitude", "n/a")
    image = dict(zip(("format", "modality"), kind)) | {
        "num_channels": len(inputs),
        "channel_def": dict(enumerate(inputs)),
    }
    names = {str(label.id): plain_for_config(label.name) for label in plan.labels}
    pred = {"format": "segmentation", "num_channels": len(names), "channel_def": names}
    return {"inputs": {"image": shared | image}, "outputs": {"pred": shared | pred}}


def write_weights(network: nn.Module, folder: Path, half: bool = False) -> None:
    with atomic_file(folder / WEIGHTS) as file:
        # Buffers stay as they are: a batch norm's variance can exceed float16.
        halved = {name for name, _ in network.named_parameters()} if half else set()
        torch.save({name: (v.half() if name in halved else v).cpu() for name, v in network.state_dict().items()}, file)
