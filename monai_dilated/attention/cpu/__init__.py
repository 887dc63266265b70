"""The `cpu` backend: fused Numba kernels. Numba is imported at the first call."""

from functools import partial

import torch
from torch import Tensor

from monai_dilated.attention import fused

attend = partial(fused.attend, "cpu")


def why_not(q: Tensor, *_: object) -> str | None:
    """Say why this backend cannot serve `q`, or return None."""
    if q.device.type != "cpu":
        return f"the tensors are on {q.device}"
    if q.dtype not in (torch.float32, torch.bfloat16):
        return f"it takes float32 or bfloat16, not {q.dtype}"
    return fused.why_not_exported()
