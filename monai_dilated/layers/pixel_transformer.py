"""The non-patch vision transformer: every pixel is a token, and attends to all others."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from monai_dilated.layers.linear import Linear
from monai_dilated.layers.transformer import TokenBlock, check_heads


def position_embedding(tokens: Tensor) -> Tensor:
    """Sines and cosines of each axis's coordinate, `(*spatial, C)`. Unlike a learned table, they serve any size.

    Channel `c` belongs to axis `c % axes`; the channels of an axis are a sine and a cosine for each frequency.
    """
    sizes, width, device = tokens.shape[1:-1], tokens.shape[-1], tokens.device
    dtype = torch.promote_types(tokens.dtype, torch.float32)
    channel = torch.arange(width, device=device)
    rank = (channel // len(sizes)).to(dtype)
    frequency, phase = 10000 ** (-(rank - rank % 2) * len(sizes) / width), rank % 2 * (torch.pi / 2)
    grid = torch.meshgrid(*(torch.arange(n, device=device, dtype=dtype) for n in sizes), indexing="ij")
    return (torch.stack(grid, dim=-1)[..., channel % len(sizes)] * frequency + phase).sin().to(tokens.dtype)


class GlobalAttention(nn.Module):
    """Multi-head self-attention over all tokens. torch's fused kernel keeps memory linear in their number."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        check_heads(dim, num_heads)
        self.num_heads, self.qkv, self.proj = num_heads, Linear(dim, 3 * dim), Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).flatten(1, -2).unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))


class PixelTransformer(nn.Module):
    """A linear projection, a position embedding and transformer blocks; added to the input `(B, C, *spatial)`."""

    def __init__(self, channels: int, depth: int = 4, num_heads: int = 2) -> None:
        super().__init__()
        self.proj = Linear(channels, channels)
        self.blocks = nn.Sequential(
            *(TokenBlock(channels, GlobalAttention(channels, num_heads), mlp_dim=channels) for _ in range(depth))
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.proj(x.movedim(1, -1))
        return x + self.blocks(tokens + position_embedding(tokens)).movedim(-1, 1)
