"""The transformer block that both networks put their attention in."""

from numbers import Integral

from monai.networks.layers import DropPath
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from monai_dilated.layers.linear import Linear, linear


def check_heads(dim: int, num_heads: int) -> None:
    if not isinstance(num_heads, Integral) or num_heads < 1 or dim < 1 or dim % num_heads:
        raise ValueError(f"The width must be a multiple of num_heads, got width {dim} and num_heads {num_heads!r}.")


class Mlp(nn.Module):
    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.fc1, self.act, self.fc2 = Linear(dim, hidden), nn.GELU(), Linear(hidden, dim)

    def forward(self, x: Tensor) -> Tensor:
        # Fused only if nothing watches the two modules, and no tool, such as an adapter, has replaced one.
        is_plain = type(self.fc1) is Linear and type(self.act) is nn.GELU
        if is_plain and not (self.fc1._forward_hooks or self.fc1._forward_pre_hooks or self.act._forward_hooks):
            return self.fc2(linear(x, self.fc1.weight, self.fc1.bias, gelu=True))
        return self.fc2(self.act(self.fc1(x)))


class TokenBlock(nn.Module):
    """`x + attention(LN(x))`, then `x + MLP(LN(x))`, on tokens `(B, *spatial, dim)`."""

    def __init__(
        self, dim: int, attention: nn.Module, mlp_dim: int, drop_path: float = 0.0, use_checkpoint: bool = False
    ) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(dim), attention
        self.norm2, self.mlp = nn.LayerNorm(dim), Mlp(dim, mlp_dim)
        self.drop_path = DropPath(drop_path)
        self.use_checkpoint = use_checkpoint

    def forward(self, x: Tensor) -> Tensor:
        if self.use_checkpoint and self.training:
            return checkpoint(self._residuals, x, use_reentrant=False)
        return self._residuals(x)

    def _residuals(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.attn(self.norm1(x)))
        return x + self.drop_path(self.mlp(self.norm2(x)))
