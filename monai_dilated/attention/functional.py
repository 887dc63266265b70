"""The public function: it checks its arguments and hands them to a backend."""

from typing import Any

from torch import Tensor

from monai_dilated.attention import cpu, natten, tiled, triton
from monai_dilated.attention.window import PerAxis, per_axis

BACKENDS: dict[str, Any] = {"cpu": cpu, "triton": triton, "natten": natten, "tiled": tiled}
DEFAULTS = ("cpu", "triton", "tiled")  # fastest first, of those that have passed the tests on their hardware


def neighborhood_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    bias: Tensor | None = None,
    scale: float | None = None,
    backend: str | None = None,
) -> Tensor:
    """Attend from each token to a window of tokens around it: `softmax(scale * q k^T + bias) v`.

    Args:
        q, k, v: `(B, *spatial, heads, head_dim)`, with 1 to 3 spatial axes of any size.
        kernel_size: the odd length of the window; one for all axes, or one per axis.
        dilation: the step between the window's tokens; one for all axes, or one per axis.
        bias: `(heads, 2 * kernel_size - 1, ...)`, indexed per axis by `key rank - query rank + kernel_size - 1`.
        scale: `head_dim ** -0.5` by default.
        backend: `"cpu"`, `"triton"`, `"natten"` or `"tiled"`; by default the fastest that can run.

    Returns:
        A tensor with the shape and dtype of `q`.
    """
    if not 4 <= q.ndim <= 6 or k.shape != q.shape or v.shape != q.shape or 0 in q.shape[1:]:
        raise ValueError(
            "q, k and v must share one shape (batch, *spatial, heads, head_dim) with 1 to 3 spatial axes, "
            f"got {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}."
        )
    if not q.is_floating_point() or any(x.dtype != q.dtype or x.device != q.device for x in (k, v)):
        found = ", ".join(f"{x.dtype} on {x.device}" for x in (q, k, v))
        raise ValueError(f"q, k and v must share one floating-point dtype and one device, got {found}.")
    kernel = per_axis("kernel_size", kernel_size, q.ndim - 3, odd=True)
    steps = per_axis("dilation", dilation, q.ndim - 3)
    bias_shape = (q.shape[-2], *(2 * w - 1 for w in kernel))
    if bias is not None and (tuple(bias.shape) != bias_shape or bias.device != q.device):
        raise ValueError(f"bias must have shape {bias_shape} on {q.device}, got {tuple(bias.shape)} on {bias.device}.")
    scale = int(q.shape[-1]) ** -0.5 if scale is None else float(scale)
    return BACKENDS[_choose_backend(backend, q, bias, kernel, steps)].attend(q, k, v, bias, kernel, steps, scale)


def check_backend(backend: str | None) -> None:
    """Raise a `ValueError` unless `backend` is None or names a backend."""
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)} or None, got {backend!r}.")


def _choose_backend(backend: str | None, *call: Any) -> str:
    check_backend(backend)
    if backend is None:
        return next(name for name in DEFAULTS if BACKENDS[name].why_not(*call) is None)
    if reason := BACKENDS[backend].why_not(*call):
        raise ValueError(f"backend {backend!r} cannot run: {reason}. Use backend=None to take one that can.")
    return backend
