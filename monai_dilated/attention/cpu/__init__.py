"""The `cpu` backend: fused Numba kernels behind two torch operators. Numba is imported at the first call."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

FORWARD, BACKWARD = "monai_dilated::attention_cpu", "monai_dilated::attention_cpu_backward"
_ARGUMENTS = "Tensor q, Tensor k, Tensor v, Tensor bias, int[] kernel, int[] dilation, float scale"


def why_not(q: Tensor) -> str | None:
    """Say why this backend cannot serve `q`, or return None."""
    if q.device.type != "cpu":
        return f"the tensors are on {q.device}"
    if q.dtype not in (torch.float32, torch.bfloat16):
        return f"it takes float32 or bfloat16, not {q.dtype}"
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        return "an exported file could not run it"
    return None


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, kernel: Sequence[int], dilation: Sequence[int], scale: float
) -> Tensor:
    if bias is None:
        bias = q.new_zeros(q.shape[-2], *(2 * w - 1 for w in kernel))
    return torch.ops.monai_dilated.attention_cpu(q, k, v, bias.float(), kernel, dilation, scale)


def _forward(*arguments: Any) -> Tensor:
    from monai_dilated.attention.cpu import driver

    return driver.forward(*arguments)


def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    from monai_dilated.attention.cpu import driver

    return driver.backward(*arguments)


def _save_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_qkv, grad_bias = torch.ops.monai_dilated.attention_cpu_backward(grad, *ctx.saved_tensors, *ctx.options)
    return *grad_qkv.unbind(), grad_bias, None, None, None


def _differentiate_again(ctx: Any, *grads: Tensor) -> NoReturn:
    raise NotImplementedError("The cpu attention backend has no second derivative. Use backend='tiled'.")


# `torch.library.custom_op` would do the same, but its first call imports all of torch's compiler.
torch.library.define(FORWARD, f"({_ARGUMENTS}) -> Tensor")
torch.library.impl(FORWARD, "cpu", _forward)
torch.library.register_fake(FORWARD, lambda q, *_: q.new_empty(q.shape))
torch.library.register_autograd(FORWARD, _differentiate, setup_context=_save_inputs)

torch.library.define(BACKWARD, f"(Tensor grad, {_ARGUMENTS}) -> (Tensor, Tensor)")
torch.library.impl(BACKWARD, "cpu", _backward)
torch.library.register_fake(
    BACKWARD, lambda grad, q, k, v, bias, *_: (q.new_empty(3, *q.shape), bias.new_empty(bias.shape))
)
torch.library.register_autograd(BACKWARD, _differentiate_again)
