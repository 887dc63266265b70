"""Convolutions with their norm and activation, in 2D or 3D. They keep channels last, the fast layout."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Norm
from torch import Tensor, nn


def channels_last(x: Tensor) -> Tensor:
    """The same `(B, C, *spatial)`, with the channels adjacent in memory."""
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def _convolution(spatial_dims: int, in_channels: int, out_channels: int, kernel: int, dilation: int = 1) -> Any:
    return Conv[Conv.CONV, spatial_dims](
        in_channels, out_channels, kernel, padding=kernel // 2 * dilation, dilation=dilation, bias=False
    )


def _convolve(conv: nn.Module, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # torch takes the result's layout from the weight where the input's is ambiguous, as with one channel.
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    function: Callable = F.conv2d if x.ndim == 4 else F.conv3d
    return function(x, weight.to(memory_format=layout), bias, padding=conv.padding, dilation=conv.dilation)


class BatchNormConv(nn.Module):
    """Convolution, batch norm, activation. At inference the norm is folded into the convolution's weights."""

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        kernel: int = 3,
        dilation: int = 1,
        act: Callable[..., nn.Module] = nn.ReLU,
    ) -> None:
        super().__init__()
        self.conv = _convolution(spatial_dims, in_channels, out_channels, kernel, dilation)
        self.norm, self.act = Norm[Norm.BATCH, spatial_dims](out_channels), act(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        norm, weight = self.norm, self.conv.weight
        # One value per channel has no variance, so it takes the running statistics in training too.
        if norm.training and x.numel() > x.shape[1]:
            return self.act(norm(_convolve(self.conv, x, weight)))
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        folded = weight * scale.view(-1, *(1,) * (x.ndim - 1))
        return self.act(_convolve(self.conv, x, folded, norm.bias - norm.running_mean * scale))


class InstanceNormConv(nn.Module):
    """Convolution, instance norm, leaky ReLU."""

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = _convolution(spatial_dims, in_channels, out_channels, kernel=3)
        self.norm = nn.GroupNorm(out_channels, out_channels)  # unlike InstanceNorm, it keeps channels last

    def forward(self, x: Tensor) -> Tensor:
        x = _convolve(self.conv, x, self.conv.weight)
        weight, bias, eps = self.norm.weight, self.norm.bias, self.norm.eps
        # A batch norm of each item is the same, and many times as fast to train. On a GPU, so many small items as
        # a batch of slices has would cost more in launches.
        by_item = self.training and x[0, 0].numel() > 1 and (x.device.type == "cpu" or x.ndim == 5)
        if by_item and not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
            items = [F.batch_norm(item, None, None, weight, bias, True, 0.0, eps) for item in x.split(1)]
            x = torch.cat(items) if len(items) > 1 else items[0]
        else:
            x = torch.group_norm(x, len(weight), weight, bias, eps)  # the module's forward would refuse a single pixel
        return F.leaky_relu(x, 0.01, inplace=True)


def twice(layer: Callable[..., nn.Module], spatial_dims: int, in_channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(layer(spatial_dims, in_channels, width), layer(spatial_dims, width, width))
