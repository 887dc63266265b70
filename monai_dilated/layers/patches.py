"""Changing resolution by regrouping: pixels to tokens, tokens to coarser or finer tokens, and back to pixels."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_dilated.layers.linear import Linear, linear


def join_patches(x: Tensor, patch: Sequence[int]) -> Tensor:
    """(B, *spatial, C) -> (B, *spatial / patch, patch x C), after padding the far ends with zeros."""
    padding = [side for n, p in zip(x.shape[-2:0:-1], patch[::-1]) for side in (0, (p - n % p) % p)]
    if any(padding):
        x = F.pad(x, [0, 0, *padding])
    x = x.reshape(x.shape[0], *(part for n, p in zip(x.shape[1:], patch) for part in (n // p, p)), x.shape[-1])
    last = x.ndim - 1
    return x.permute(0, *range(1, last, 2), *range(2, last, 2), last).flatten(len(patch) + 1)


def split_patches(x: Tensor, patch: Sequence[int], size: Sequence[int]) -> Tensor:
    """The reverse of `join_patches`, cropped to `size`."""
    dims, grid = len(patch), x.shape[1:-1]
    x = x.reshape(*x.shape[:-1], *patch, x.shape[-1] // math.prod(patch))
    x = x.permute(0, *(i for axis in range(1, dims + 1) for i in (axis, dims + axis)), 2 * dims + 1)
    x = x.reshape(x.shape[0], *(n * p for n, p in zip(grid, patch)), x.shape[-1])
    return x[(slice(None), *(slice(n) for n in size))]


class PatchEmbedder(nn.Module):
    """An image (B, C, *spatial) -> a token for each patch."""

    def __init__(self, in_channels: int, dim: int, patch: Sequence[int]) -> None:
        super().__init__()
        self.patch = tuple(patch)
        self.proj, self.norm = Linear(math.prod(patch) * in_channels, dim), nn.LayerNorm(dim)
        # With no bias, the norm would give the same token to all flat patches, however bright.
        nn.Linear.reset_parameters(self.proj)

    def forward(self, image: Tensor) -> Tensor:
        return self.norm(self.proj(join_patches(image.movedim(1, -1), self.patch)))


class PatchMerge(nn.Module):
    """Half the resolution, twice the width."""

    def __init__(self, spatial_dims: int, dim: int) -> None:
        super().__init__()
        self.patch = (2,) * spatial_dims
        joined = 2**spatial_dims * dim
        self.norm, self.reduction = nn.LayerNorm(joined), Linear(joined, 2 * dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.reduction(self.norm(join_patches(x, self.patch)))


class PatchExpand(nn.Module):
    """Twice the resolution, cropped to `size`; from width `2 * dim` to `dim`."""

    def __init__(self, spatial_dims: int, dim: int) -> None:
        super().__init__()
        self.patch = (2,) * spatial_dims
        self.expand, self.norm = Linear(2 * dim, 2**spatial_dims * dim, bias=False), nn.LayerNorm(dim)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return self.norm(split_patches(self.expand(x), self.patch, size))


class PatchHead(nn.Module):
    """Tokens -> an image (B, out_channels, *size): a patch expansion at full width, then a projection.

    Both are linear, so their weights are multiplied first and the wide image between them never exists.
    """

    def __init__(self, dim: int, out_channels: int, patch: Sequence[int]) -> None:
        super().__init__()
        self.patch = tuple(patch)
        self.norm, self.proj = nn.LayerNorm(dim), Linear(dim, out_channels)
        # It starts as a plain repeat of each token. From a random start, small organs can fail to appear at all.
        self.expand = nn.Parameter(torch.eye(dim).repeat(math.prod(patch), 1, 1))

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:
        weight, bias = (self.proj.weight @ self.expand).flatten(0, 1), self.proj.bias.repeat(len(self.expand))
        return split_patches(linear(self.norm(x), weight, bias), self.patch, size).movedim(-1, 1)
