"""A linear layer that takes the faster of torch's two matrix products on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# torch gives `linear` to MKL and convolutions to oneDNN, which in float32 is twice as fast on AMD processors.
# With fewer tokens than this, oneDNN's reordering of the weights costs more than it gains.
_FEWEST_TOKENS = {torch.float32: 128, torch.bfloat16: 1024}


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` for tokens `(B, *spatial, C)`."""
    if x.device.type == "cpu" and not (torch.jit.is_tracing() or torch.compiler.is_compiling()):
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if x.numel() >= x.shape[-1] * _FEWEST_TOKENS.get(dtype, torch.inf):
            picture = x.reshape(1, -1, *x.shape[-2:]).permute(0, 3, 1, 2)
            return F.conv2d(picture, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    """`torch.nn.Linear` through `linear`, initialised as in vision transformers."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
