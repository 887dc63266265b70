"""Neighborhood attention as a layer."""

import math

import torch
from torch import Tensor, nn

from monai_dilated.attention.functional import check_backend, neighborhood_attention
from monai_dilated.attention.window import PerAxis, per_axis
from monai_dilated.layers.linear import Linear
from monai_dilated.layers.transformer import check_heads


class NeighborhoodAttention(nn.Module):
    """Multi-head (dilated) neighborhood attention with its projections, on tokens `(B, *spatial, dim)`.

    Args:
        spatial_dims: 1, 2 or 3.
        dim: the width of a token, a multiple of `num_heads`.
        num_heads: the number of heads.
        kernel_size, dilation, backend: as in `neighborhood_attention`.
        position_bias: whether to learn a bias for each head and offset.
    """

    def __init__(
        self,
        spatial_dims: int,
        dim: int,
        num_heads: int,
        kernel_size: PerAxis = 7,
        dilation: PerAxis = 1,
        position_bias: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__()
        if spatial_dims not in (1, 2, 3):
            raise ValueError(f"spatial_dims must be 1, 2 or 3, got {spatial_dims!r}.")
        check_heads(dim, num_heads)
        check_backend(backend)
        self.dim, self.num_heads, self.backend = dim, num_heads, backend
        self.kernel_size = per_axis("kernel_size", kernel_size, spatial_dims, odd=True)
        self.dilation = per_axis("dilation", dilation, spatial_dims)
        self.qkv, self.proj = Linear(dim, 3 * dim), Linear(dim, dim)
        # Stored flat: `to(memory_format=torch.channels_last_3d)` fails on a parameter of four dimensions.
        self.offsets = [2 * w - 1 for w in self.kernel_size]
        self.position_bias = (
            nn.Parameter(0.02 * torch.randn(num_heads, math.prod(self.offsets))) if position_bias else None
        )

    def forward(self, x: Tensor) -> Tensor:
        dims = len(self.kernel_size)
        if x.ndim != dims + 2 or x.shape[-1] != self.dim:
            raise ValueError(f"Expected tokens (batch, {dims} spatial axes, {self.dim}), got {tuple(x.shape)}.")
        q, k, v = self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).unbind(-3)
        bias = None if self.position_bias is None else self.position_bias.unflatten(1, self.offsets)
        out = neighborhood_attention(q, k, v, self.kernel_size, self.dilation, bias, backend=self.backend)
        return self.proj(out.flatten(-2))

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}, kernel_size={self.kernel_size}, dilation={self.dilation}"
