"""Between torch's tensors and the kernels: layouts, scratch memory and launches."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from monai_dilated.attention.cpu import kernels
from monai_dilated.attention.cpu.kernels import CHANNEL_STEP, LOG2_E, Gradients, KeyGradient, Problem, Rows, Scratch
from monai_dilated.attention.cpu.launch import launch
from monai_dilated.attention.cpu.tables import build_tables
from monai_dilated.attention.cpu.vectors import LANES


class _Job:
    """One call's inputs as the kernels take them. It keeps alive the memory that their addresses point to."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor,
        kernel: Sequence[int],
        dilation: Sequence[int],
        scale: float,
    ) -> None:
        self.shape = q.shape
        self.batch, *sizes, heads, head_dim = q.shape
        self.tables = build_tables(tuple(sizes), tuple(kernel), tuple(dilation), LANES)
        self.items = self.batch * self.tables.blocks * heads
        self.inputs = [_as_rows(x) for x in (q, k, v)]
        self.bias_index = torch.from_numpy(self.tables.bias_index)
        lane_bias = (bias.detach().flatten(1) * LOG2_E).index_select(1, self.bias_index).numpy().ravel()
        q_rows, k_rows, v_rows = map(_describe, self.inputs)
        self.problem = Problem(q_rows, k_rows, v_rows, lane_bias, heads, head_dim, self.inputs[0].shape[-1], scale)

    def arguments(self) -> tuple:
        """The arguments that both passes start with, with new scratch."""
        width = self.problem.width
        block, tile, weights = self.tables.slots * width, LANES * width, self.tables.most_keys * LANES
        scratch = Scratch(*_allocate(block, block, tile, tile, weights, tile, LANES, tile, weights, block, block))
        return self.problem, self.tables, scratch

    def new_result(self, *count: int) -> Tensor:
        return self.inputs[0].new_empty(*count, *self.inputs[0].shape)

    def restore(self, result: Tensor) -> Tensor:
        """Undo `_as_rows`."""
        return result[..., : self.shape[-1]].contiguous().view(*result.shape[:-4], *self.shape)


def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    job = _Job(*inputs)
    out = job.new_result()
    rows = _describe(out)
    launch(kernels.forward, job.items, lambda: (*job.arguments(), rows))
    return job.restore(out), out.new_empty(0, dtype=torch.float32)


def backward(grad: Tensor, _out: None, _log_sums: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    job, bias = _Job(*inputs), inputs[3]
    problem, tables = job.problem, job.tables
    grad = _as_rows(grad.to(inputs[0].dtype))
    grad_q, grad_k, grad_v = stacked = job.new_result(3)
    owners = job.batch * problem.heads
    shares = owners * int(tables.share_starts[-1]) * problem.width
    k_shares, v_shares, by_item = _allocate(shares, shares, job.items * len(tables.bias_index))
    keys = KeyGradient(_describe(grad_k), k_shares, problem.scale)
    values = KeyGradient(_describe(grad_v), v_shares, 1.0)
    gradients = Gradients(_describe(grad), _describe(grad_q), keys, values, by_item)
    launch(kernels.backward, job.items, lambda: (*job.arguments(), gradients))
    if shares:
        launch(kernels.add_shares, 2 * owners, lambda: (problem, tables, gradients))
    by_lane = by_item.reshape(-1, problem.heads, len(tables.bias_index)).sum(axis=0)
    grad_bias = np.stack([np.bincount(tables.bias_index, head, bias[0].numel()) for head in by_lane])
    return job.restore(stacked), torch.from_numpy(grad_bias).float().view(bias.shape)


def _as_rows(x: Tensor) -> Tensor:
    """(batch, token, head, padded channels). A slice of a joint projection of q, k and v is not copied."""
    x = x.flatten(1, -3)
    if padding := -x.shape[-1] % CHANNEL_STEP:
        x = F.pad(x, (0, padding))
    return x if x.stride(-1) == 1 else x.contiguous()


def _describe(x: Tensor) -> Rows:
    return Rows(x.data_ptr(), x.stride(0), x.stride(1), x.stride(2), x.dtype == torch.bfloat16)


def _allocate(*lengths: int) -> list[np.ndarray]:
    """float32 arrays from one allocation of torch's, which unlike NumPy's starts on a cache line."""
    memory = torch.empty(sum(lengths), dtype=torch.float32, device="cpu").numpy()
    return [memory[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]
