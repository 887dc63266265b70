"""The two torch operators behind which the fused kernels run. A backend's driver is imported at its first call.

A driver has `forward(q, k, v, bias, kernel, dilation, scale)`, which returns the output and the log of each softmax's
sum, and `backward(grad, out, log_sums, q, ...)`, which returns the gradients of q, k and v, stacked, and of the bias.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import torch
from torch import Tensor

FORWARD, BACKWARD = "monai_dilated::attention", "monai_dilated::attention_backward"
_ARGUMENTS = "Tensor q, Tensor k, Tensor v, Tensor bias, int[] kernel, int[] dilation, float scale"


def why_not_exported() -> str | None:
    return "an exported file could not run it" if torch.jit.is_tracing() or torch.compiler.is_exporting() else None


def attend(
    backend: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    kernel: Sequence[int],
    dilation: Sequence[int],
    scale: float,
) -> Tensor:
    if bias is None:
        bias = q.new_zeros(q.shape[-2], *(2 * w - 1 for w in kernel))
    return torch.ops.monai_dilated.attention.default(backend, q, k, v, bias.float(), kernel, dilation, scale)[0]


def _driver(backend: str) -> Any:
    return import_module(f"monai_dilated.attention.{backend}.driver")


def _forward_shapes(backend: str, q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    # The CPU's backward pass holds a whole window at once, and needs no sums.
    return q.new_empty(q.shape), q.new_empty(0 if backend == "cpu" else q.shape[:-1], dtype=torch.float32)


def _backward_shapes(backend: str, grad: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    q, bias = inputs[2], inputs[5]
    return q.new_empty(3, *q.shape), bias.new_empty(bias.shape)


def _save(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
    ctx.backend, ctx.options = inputs[0], inputs[5:]
    ctx.save_for_backward(None if ctx.backend == "cpu" else output[0], output[1], *inputs[1:5])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor, _: None) -> tuple[Tensor | None, ...]:
    backward = torch.ops.monai_dilated.attention_backward.default
    grad_qkv, grad_bias = backward(ctx.backend, grad, *ctx.saved_tensors, *ctx.options)
    return None, *grad_qkv.unbind(), grad_bias, None, None, None


def _differentiate_again(ctx: Any, *grads: Tensor) -> NoReturn:
    raise NotImplementedError("Fused attention has no second derivative. Use backend='tiled'.")


# `torch.library.custom_op` would do the same, but its first call imports all of torch's compiler.
torch.library.define(FORWARD, f"(str backend, {_ARGUMENTS}) -> (Tensor, Tensor)")
torch.library.impl(FORWARD, ("cpu", "cuda"), lambda backend, *inputs: _driver(backend).forward(*inputs))
torch.library.register_fake(FORWARD, _forward_shapes)
torch.library.register_autograd(FORWARD, _differentiate, setup_context=_save)

torch.library.define(
    BACKWARD, f"(str backend, Tensor grad, Tensor? out, Tensor sums, {_ARGUMENTS}) -> (Tensor, Tensor)"
)
torch.library.impl(BACKWARD, ("cpu", "cuda"), lambda backend, *inputs: _driver(backend).backward(*inputs))
torch.library.register_fake(BACKWARD, _backward_shapes)
torch.library.register_autograd(BACKWARD, _differentiate_again)
