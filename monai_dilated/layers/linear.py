"""A linear layer that takes the faster of torch's two matrix products on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# torch gives `linear` to MKL and convolutions to oneDNN, which in float32 is twice as fast on AMD processors.
# With fewer tokens than this, oneDNN's reordering of the weights costs more than it gains.
_FEWEST_TOKENS = {torch.float32: 128, torch.bfloat16: 1024}
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()
_FUSES = {torch.float32: _HAS_ONEDNN, torch.bfloat16: _HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()}


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """`torch.nn.functional.linear` for tokens `(B, *spatial, C)`, and then a GELU if asked for."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    is_eager_cpu = x.device.type == "cpu" and not (torch.jit.is_tracing() or torch.compiler.is_compiling())
    if not is_eager_cpu or x.numel() < x.shape[-1] * _FEWEST_TOKENS.get(dtype, torch.inf):
        out = F.linear(x, weight, bias)
    elif _FUSES[dtype] and not torch.is_grad_enabled():  # oneDNN's own product has no gradient in torch
        dense = (None if t is None else t.to(dtype).contiguous() for t in (x, weight, bias))  # it ignores strides
        return torch.ops.mkldnn._linear_pointwise(*dense, "gelu" if gelu else "none", [], "none")
    else:
        picture = x.reshape(1, -1, *x.shape[-2:]).permute(0, 3, 1, 2)
        out = F.conv2d(picture, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    return F.gelu(out) if gelu else out


class Linear(nn.Linear):
    """`torch.nn.Linear` through `linear`, initialised as in vision transformers."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
