"""How a volume is cut for a network. Training and inference both take their patches from here."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def slices_with_context(volume: Tensor, z: Tensor, context: int) -> Tensor:
    """`(C, x, y, z)` -> `(len(z), C x (2 context + 1), x, y)`: each slice with its neighbours as channels."""
    index = (z[:, None] + torch.arange(-context, context + 1)).clamp(0, volume.shape[-1] - 1)
    return volume.movedim(-1, 0)[index.to(volume.device, non_blocking=True)].transpose(1, 2).flatten(1, 2)


def slab(volume: Tensor, start: int, depth: int) -> Tensor:
    """`depth` slices from `start` on. Past a scan's ends the body goes on, so the last slice repeats."""
    if 0 <= start <= volume.shape[-1] - depth:
        return volume[..., start : start + depth]
    return volume[..., torch.arange(start, start + depth, device=volume.device).clamp(0, volume.shape[-1] - 1)]


def crop_or_pad(x: Tensor, start: Sequence[int], size: Sequence[int], fill: float) -> Tensor:
    """The box at `start` of the last axes, with `fill` where it leaves them. It must overlap them."""
    sides = [(-first, first + n - old) for first, n, old in zip(start, size, x.shape[-len(size) :])]
    return F.pad(x, [side for pair in sides[::-1] for side in pair], value=fill)
