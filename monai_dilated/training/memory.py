"""Choosing a batch that fits the memory."""

from collections.abc import Sequence
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from monai_dilated.runtime import autocast

USUAL_BATCH = {2: 6, 3: 2}
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)  # others may use it too
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.is_file() else "max"  # in a container
    return min(psutil.virtual_memory().total, int(limit) if limit.isdecimal() else 2**63)


def fitting_batch(network: nn.Module, patch: Sequence[int], device: torch.device, precision: str) -> int:
    """The usual batch, or less. `patch` is (channels, *spatial); what one keeps for the backward pass is measured."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), autocast(device, precision):
        outputs = network.to(device).train()(torch.zeros(1, *patch, device=device))
    logits = outputs if isinstance(outputs, Tensor) else outputs[0]
    for_weights = 16 * sum(parameter.numel() for parameter in network.parameters())  # with gradients and Adam's two
    per_patch = 1.5 * sum(kept.values()) + 24 * logits.numel()  # gradients in flight, and the loss
    return int(min(max((0.7 * usable_memory(device) - for_weights) // per_patch, 1), USUAL_BATCH[len(patch) - 1]))
