"""Coordinate attention: a gate for each channel and each position along each axis."""

import torch
from torch import Tensor, nn

from monai_dilated.layers.convolution import BatchNormConv


class CoordinateAttention(nn.Module):
    """`x * gate_1 * gate_2 [* gate_3]`, each gate made from the averages of `x` along the other axes."""

    def __init__(self, spatial_dims: int, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.shared = BatchNormConv(spatial_dims, channels, hidden, kernel=1, act=nn.Hardswish)
        self.gates = nn.ModuleList(nn.Conv1d(hidden, channels, 1) for _ in range(spatial_dims))

    def forward(self, x: Tensor) -> Tensor:
        # With channels last in shape too, the gradients of the averages keep that layout.
        tokens, space = x.movedim(1, -1), range(1, x.ndim - 1)
        profiles = [tokens.mean([other for other in space if other != axis]) for axis in space]
        joined = torch.cat(profiles, dim=1).transpose(1, 2).unflatten(2, (-1, *(1,) * (len(space) - 1)))
        parts = self.shared(joined).flatten(2).split(list(x.shape[2:]), dim=2)
        for axis, gate, part in zip(space, self.gates, parts):
            weights = gate(part).sigmoid().transpose(1, 2).contiguous()
            tokens = tokens * weights.view(x.shape[0], *(-1 if other == axis else 1 for other in space), x.shape[1])
        return tokens.movedim(-1, 1)
