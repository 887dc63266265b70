"""The weights that a run starts from: ImageNet's, or those of a trained bundle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from torch import nn

from monai_dilated.bundle.config import Config, read_json
from monai_dilated.bundle.model import find_config, load_weights, read_plan
from monai_dilated.bundle.plan import Plan
from monai_dilated.errors import InputError


def starting_network(network: nn.Module, pretrained: bool | str, device: str | torch.device) -> nn.Module:
    """The network on its device, with ImageNet weights if they are asked for and it can take them."""
    if pretrained and hasattr(network, "load_imagenet"):
        network.load_imagenet(pretrained)  # type: ignore[operator]
    elif pretrained not in (True, False, None):
        raise InputError(f"{type(network).__name__} cannot take ImageNet weights. Leave --pretrained out.")
    return network.to(device)


class Parent:
    """A trained bundle to fine-tune."""

    def __init__(self, folder: Path) -> None:
        self.config = Config.read([find_config(folder, "inference.json")], {})
        self.plan = read_plan(self.config.root)

    def entries(self, config: Config) -> dict[str, Any]:
        """Its network; and its patch and spacing, unless the user chose others."""
        planned = read_json(find_config(self.config.root, "train.json"))["plan"]
        kept = {key: planned[key] for key in ("roi_size", "spacing_mm") if config[key] is None}
        network = self.config.to_json(["network_def"])
        return kept | network | {"context_slices": planned["context_slices"], "pretrained": False}

    def adapt(self, plan: Plan, keep_intensity: bool) -> Plan:
        if plan.channels != self.plan.channels:
            raise InputError(
                f"{self.config.root}: takes {self.plan.channels} channel(s), and these scans have {plan.channels}. "
                "Leave --finetune out."
            )
        both_ct = plan.intensity.hounsfield and self.plan.intensity.hounsfield
        return replace(plan, intensity=self.plan.intensity) if both_ct and keep_intensity else plan

    def load_into(self, network: nn.Module, plan: Plan) -> None:
        """Every tensor; of those with a row for each class, the rows of labels that have kept their names."""
        old = load_weights(self.config["network_def"], self.config.root).state_dict()
        wider = self.config.values["network_def"] | {"out_channels": len(self.plan.labels) + 1}
        shapes = {
            name: value.shape
            for name, value in ConfigParser({"net": wider}).get_parsed_content("net").state_dict().items()
        }
        rows = {label.name.casefold(): i for i, label in enumerate(self.plan.labels)}
        state = network.state_dict()
        for name, value in old.items():
            if shapes[name] == value.shape:
                state[name].copy_(value)
            elif shapes[name][1:] == value.shape[1:]:
                for i, label in enumerate(plan.labels):
                    if not i or label.name.casefold() in rows:
                        state[name][i] = value[i and rows[label.name.casefold()]]
