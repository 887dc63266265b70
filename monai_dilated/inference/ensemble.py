"""Several trained networks as one."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import find_config, load_weights
from monai_dilated.errors import InputError


class MeanLogits(nn.ModuleList):
    def forward(self, image: Tensor) -> Tensor:
        return torch.stack([network(image).float() for network in self]).mean(0)


def other_members(config: Config, bundles: Sequence[Path]) -> list[Config]:
    """The configs of bundles that see a scan as `config` does, and have the same labels."""
    members = [Config.read([find_config(bundle, "inference.json")], {}) for bundle in bundles]
    for member in members:
        if _view(member) != _view(config):
            raise InputError(
                f"{member.root}: differs from {config.root} in spacing, intensities, patch or labels, so they cannot "
                "be averaged. Train the members on the same data, with other seeds."
            )
    return members


def load_network(members: Sequence[Config]) -> nn.Module:
    networks = [load_weights(member["network_def"], member.root) for member in members]
    return networks[0] if len(networks) == 1 else MeanLogits(networks)


def _view(config: Config) -> tuple:
    inferer = config.values["inferer"]
    return config.values["preprocessing"], [inferer.get(key) for key in ("label_ids", "context_slices", "flip_axes")]
