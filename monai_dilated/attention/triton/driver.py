"""Between torch's tensors and the kernels: tiles, tables and launches. Tile sizes follow a rule; none is tuned."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from monai_dilated.attention.triton import kernels
from monai_dilated.attention.window import axis_tiles

QUERIES, KEYS, SMALLEST_PRODUCT = 64, 32, 16
BIAS_COPIES = 64  # programs spread their atomic additions over these, or they would all wait for one table
OPTIONS = {"num_warps": 4, "num_stages": 1}


class Tiling(NamedTuple):
    table: Tensor
    tiles: tuple[int, ...]
    steps: tuple[int, ...]  # in tokens, from a key of a halo to the next
    constants: dict[str, Any]


@lru_cache(256)
def build_tiling(
    shape: tuple[int, ...], kernel: tuple[int, ...], dilation: tuple[int, ...], device: torch.device
) -> Tiling:
    """`shape` is `(*spatial, head_dim)`. For the table, see `kernels`."""
    sizes, kernel, dilation = ((*values, 1, 1)[:3] for values in (shape[:-1], kernel, dilation))
    edges = _edges([math.ceil(n / d) for n, d in zip(sizes, dilation)])
    offsets = tuple(2 * w - 1 for w in kernel)
    axes = [axis_tiles(*values) for values in zip(sizes, kernel, dilation, edges)]
    strides, parts = [math.prod(sizes[i + 1 :]) for i in range(3)], []
    for i, (axis, stride) in enumerate(zip(axes, strides)):
        first = axis.attends.int().argmax(-1)
        columns = torch.broadcast_tensors(
            torch.where(axis.real, axis.queries * stride, -1),
            first,
            first + axis.attends.sum(-1) - 1,
            axis.bias_index[..., 0] * math.prod(offsets[i + 1 :]),
            axis.keys[:, :1] * stride,
            axis.keys[:, -1:] * stride,
        )
        parts.append(torch.stack(columns, dim=-1).flatten())
    constants = {"EDGES": edges, "HALOS": tuple(axis.keys.shape[1] for axis in axes), "OFFSETS": offsets, "KEYS": KEYS}
    constants |= {"HEAD_DIM": shape[-1], "WIDTH": max(triton.next_power_of_2(shape[-1]), SMALLEST_PRODUCT)}
    return Tiling(
        torch.cat(parts).to(device, torch.int32),
        tuple(len(axis.keys) for axis in axes),
        tuple(min(d, n) * stride for n, d, stride in zip(sizes, dilation, strides)),
        constants,
    )


def _edges(lengths: Sequence[int]) -> tuple[int, ...]:
    """Powers of two, as near to a cube as groups of these lengths allow: a cube has the smallest halo."""
    edges = [1, 1, 1]
    while math.prod(edges) < QUERIES:
        short = [axis for axis in (2, 1, 0) if edges[axis] < lengths[axis]]
        edges[min(short, key=edges.__getitem__, default=0)] *= 2
    return tuple(edges)


def _launch(function: Any, inputs: tuple, others: Sequence[Tensor], **constants: Any) -> None:
    q, k, v, bias, kernel, dilation, scale = inputs
    if not q.numel():
        return
    batch, *sizes, heads, head_dim = q.shape
    tiling = build_tiling((*sizes, head_dim), tuple(kernel), tuple(dilation), q.device)
    rows = [x.flatten(1, -3) for x in (q, k, v)]  # slices of a joint projection are not copied
    if rows[0].stride(-1) != 1 or not rows[0].stride() == rows[1].stride() == rows[2].stride():
        rows = [x.clone(memory_format=torch.contiguous_format) for x in rows]
    numbers = (scale, *rows[0].stride()[:3], heads, rows[0].shape[1], *tiling.tiles, *tiling.steps)
    with torch.cuda.device_of(q):
        function[(batch * math.prod(tiling.tiles) * heads,)](
            *rows, bias.contiguous(), *others, tiling.table, *numbers, **tiling.constants, **constants, **OPTIONS
        )


def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    q = inputs[0]
    results = q.new_empty(q.shape), q.new_empty(q.shape[:-1], dtype=torch.float32)
    _launch(kernels.forward, inputs, results)
    return results


def backward(grad: Tensor, out: Tensor, log_sums: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    q, bias = inputs[0], inputs[3]
    stacked, by_copy = bias.new_zeros(3, *q.shape), bias.new_zeros(BIAS_COPIES, *bias.shape)
    others = (out, log_sums, grad.to(q.dtype).contiguous(), *stacked.unbind(), by_copy)
    _launch(kernels.backward, inputs, others, BIAS_COPIES=BIAS_COPIES)
    return stacked.to(q.dtype), by_copy.sum(0)


def try_launch(device: torch.device) -> None:
    """Raise if Triton cannot compile and launch a kernel."""
    with torch.cuda.device(device):
        kernels.mark[(1,)](torch.zeros(1, dtype=torch.int32, device=device))
