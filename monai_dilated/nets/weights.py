"""Reading a file of weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

_WRAPPERS = ("state_dict", "model", "network", "net", "network_weights")


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state dict in a safetensors or torch file, on the CPU, without the wrappers that trainers add."""
    try:
        found = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # the two libraries raise half a dozen kinds
        raise ValueError(f"{path}: is damaged or is not a file of weights. Copy or download it again.") from error
    if isinstance(found, Mapping):
        found = next((found[key] for key in _WRAPPERS if isinstance(found.get(key), Mapping)), found)
    if not isinstance(found, Mapping) or not all(isinstance(value, Tensor) for value in found.values()):
        raise ValueError(f"{path}: holds no state dict. Save one with torch.save(network.state_dict(), file).")
    return {name.removeprefix("module.").replace("_orig_mod.", ""): value for name, value in found.items()}
