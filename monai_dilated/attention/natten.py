"""The `natten` backend: NATTEN's fused CUDA kernels. They have no position bias."""

from collections.abc import Sequence
from importlib import import_module

from torch import Tensor

from monai_dilated.attention.fused import why_not_exported


def why_not(q: Tensor, bias: Tensor | None, kernel: Sequence[int], dilation: Sequence[int]) -> str | None:
    """Say why this backend cannot serve the call, or return None."""
    if bias is not None:
        return "NATTEN has no position bias"
    if any(w == 1 or n < w * d for n, w, d in zip(q.shape[1:], kernel, dilation)):
        return "NATTEN needs a kernel above 1, and each axis at least as long as kernel times dilation"
    try:
        has_kernels = import_module("natten").HAS_LIBNATTEN
    except Exception as error:  # a build for another torch or CUDA fails in many ways
        return f"NATTEN cannot be imported ({type(error).__name__})"
    if not has_kernels or q.device.type != "cuda":
        return "it needs a GPU, and NATTEN with its fused kernels"
    return why_not_exported()


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: None, kernel: Sequence[int], dilation: Sequence[int], scale: float
) -> Tensor:
    function = getattr(import_module("natten"), f"na{len(kernel)}d")
    # NATTEN takes a scale of 0 for its default.
    return function(q if scale else 0 * q, k, v, kernel_size=tuple(kernel), dilation=tuple(dilation), scale=scale)
