"""Writing a training run as a complete bundle, whose inference config holds literal values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import nn

from monai_dilated.bundle.config import Config, map_strings, read_json, references
from monai_dilated.bundle.model import INFERENCE_ENTRIES, PLAN, WEIGHTS
from monai_dilated.bundle.options import PATH_OPTIONS
from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.text import plain_for_config
from monai_dilated.io.atomic import atomic_file, copy_file, write_json


def inference_config(values: dict[str, Any], template: dict[str, Any]) -> dict[str, Any]:
    """The template with the four inference entries of training. Its own options stay references."""
    parser = ConfigParser(values)

    def literal(text: str) -> Any:
        is_planned = text.startswith("@") and not references(text) <= template.keys()
        return map_strings(parser[text[1:]], literal) if is_planned else text

    result = template | {key: map_strings(values[key], literal) for key in INFERENCE_ENTRIES}
    result["imports"] = list(dict.fromkeys([*template["imports"], *values["imports"]]))
    while missing := references(result) - result.keys():  # what a user's `$` expression needs
        result |= {key: values[key] for key in missing}
    return result


def write_configs(config: Config, plan: Plan, folder: Path, ensemble: Sequence[str] = ()) -> None:
    """Everything but the weights and the model card."""
    # Paths stay out: they name the user's machine, and MONAI would misread some.
    values = config.to_json(key for key in config.values if key != "_meta_")
    values |= dict.fromkeys(values.keys() & PATH_OPTIONS) | {"bundle_root": "."}
    metadata = read_json(config.root / "configs/metadata.json")
    metadata |= {
        "monai_version": monai.__version__,
        "pytorch_version": torch.__version__,
        "numpy_version": np.__version__,
    }
    image, pred = metadata["network_data_format"]["inputs"]["image"], metadata["network_data_format"]["outputs"]["pred"]
    image["num_channels"], image["channel_def"] = plan.channels, {str(i): "image" for i in range(plan.channels)}
    if not plan.intensity.hounsfield:
        image |= {"format": "magnitude", "modality": "n/a"}
    pred["channel_def"] = {str(label.id): plain_for_config(label.name) for label in plan.labels}
    pred["value_range"] = [0, plan.labels[-1].id]

    write_json(folder / PLAN, plan.to_json())
    write_json(folder / "configs/train.json", values)
    write_json(
        folder / "configs/inference.json",
        inference_config(values, read_json(config.root / "configs/inference.json") | {"ensemble": list(ensemble)}),
    )
    write_json(folder / "configs/metadata.json", metadata)
    for name in ("LICENSE", "configs/evaluate.json"):
        copy_file(config.root / name, folder / name)


def write_weights(network: nn.Module, folder: Path) -> None:
    with atomic_file(folder / WEIGHTS) as file:
        torch.save({name: value.cpu() for name, value in network.state_dict().items()}, file)
