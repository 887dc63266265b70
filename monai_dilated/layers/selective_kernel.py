"""The selective kernel: each channel chooses its receptive field."""

import torch
from torch import Tensor, nn

from monai_dilated.layers.convolution import BatchNormConv

KERNELS = (3, 5, 7)


class SelectiveKernel(nn.Module):
    """Split into branches of 3, 5 and 7, fuse them to a compact vector, select by a softmax; added to the input.

    Args:
        compact_dim: the length of the compact vector.
        dense: False gives the branches their reach by dilating a kernel of 3, at a sixth of the cost in 3D.
    """

    def __init__(self, spatial_dims: int, channels: int, compact_dim: int = 32, dense: bool = True) -> None:
        super().__init__()
        shapes = [(kernel, 1) if dense else (3, kernel // 2) for kernel in KERNELS]
        self.branches = nn.ModuleList(BatchNormConv(spatial_dims, channels, channels, *shape) for shape in shapes)
        self.fuse, self.select = nn.Linear(channels, compact_dim), nn.Linear(compact_dim, len(KERNELS) * channels)

    def forward(self, x: Tensor) -> Tensor:
        # With channels last in shape too, the gradients of the averages keep that layout.
        branches, space = [branch(x).movedim(1, -1) for branch in self.branches], tuple(range(1, x.ndim - 1))
        average = torch.stack([branch.mean(space) for branch in branches]).sum(0)  # the mean of their sum
        choice = self.select(self.fuse(average).relu()).unflatten(1, (len(KERNELS), -1)).softmax(1)
        tokens = x.movedim(1, -1)
        for branch, weight in zip(branches, choice.to(x.dtype).unbind(1)):
            tokens = torch.addcmul(tokens, branch, weight.unflatten(1, (*(1,) * len(space), -1)))
        return tokens.movedim(-1, 1)
