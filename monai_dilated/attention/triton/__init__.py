"""The `triton` backend: fused kernels for NVIDIA GPUs. Triton is imported at the first call."""

from functools import cache, partial

import torch
from torch import Tensor

from monai_dilated.attention import fused

WIDEST_HEAD = 128

attend = partial(fused.attend, "triton")


def why_not(q: Tensor, *_: object) -> str | None:
    """Say why this backend cannot serve `q`, or return None."""
    if q.device.type != "cuda":
        return f"the tensors are on {q.device}"
    if q.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return f"it takes float32, bfloat16 or float16, not {q.dtype}"
    if q.shape[-1] > WIDEST_HEAD:
        return f"it takes heads of up to {WIDEST_HEAD} channels"
    if torch.are_deterministic_algorithms_enabled():
        return "its gradients are summed in no fixed order, and deterministic algorithms are asked for"
    # torch's compiler cannot look into the trial, and needs Triton itself.
    return fused.why_not_exported() or (None if torch.compiler.is_compiling() else _why_no_launch(q.device))


@cache
def _why_no_launch(device: torch.device) -> str | None:
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs an NVIDIA GPU of the Ampere generation or later"
    try:
        from monai_dilated.attention.triton import driver

        driver.try_launch(device)
    except Exception as error:  # no Triton, no C compiler, no Python headers, no folder to write to, ...
        return f"Triton cannot launch a kernel here ({type(error).__name__})"
    return None
