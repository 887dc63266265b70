"""The `tiled` backend: tiles of queries with their halo of keys, through torch's own attention.

It is plain torch, so it serves every device, dtype and exporter.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_dilated.attention.window import axis_tiles, tiling

TILE_EDGE = {1: 32, 2: 7, 3: 4}


def why_not(*_: object) -> str | None:
    """This backend can always run."""
    return None


def attend(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, kernel: Sequence[int], dilation: Sequence[int], scale: float
) -> Tensor:
    sizes, heads, dims = [int(n) for n in q.shape[1:-2]], q.shape[-2], len(kernel)
    edges = [min(TILE_EDGE[dims], (n + d - 1) // d) for n, d in zip(sizes, dilation)]
    axes = [axis_tiles(n, w, d, edge, q.device) for n, w, d, edge in zip(sizes, kernel, dilation, edges)]

    # One more entry on each axis of the bias, -inf, stands for the keys outside a window.
    mask = q.new_zeros(heads, *(2 * w - 1 for w in kernel)) if bias is None else bias.to(q.dtype)
    mask = F.pad(mask, (0, 1) * dims, value=float("-inf")).movedim(0, -1)[None, ..., None]
    mask = _gather(mask, [torch.where(a.attends, a.bias_index, 2 * w - 1) for a, w in zip(axes, kernel)])

    keys = [a.keys for a in axes]
    out = F.scaled_dot_product_attention(
        _gather(q, [a.queries for a in axes]), _gather(k, keys), _gather(v, keys), mask.squeeze(-1), scale=scale
    )

    out = out.reshape(q.shape[0], *(a.queries.shape[0] for a in axes), heads, *edges, q.shape[-1])
    out = out.permute(0, *(i for axis in range(dims) for i in (1 + axis, 2 + dims + axis)), 1 + dims, 2 + 2 * dims)
    for axis, (n, w, d, edge) in enumerate(zip(sizes, kernel, dilation, edges), start=1):
        position = torch.arange(n, device=q.device)
        lane = position % d * (tiling(n, w, d, edge)[1] * edge) + position // d
        out = out.flatten(axis, axis + 1).index_select(axis, lane)
    return out


def _gather(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """(B, *spatial, heads, D) and an index (tiles, a[, b]) per axis -> (B, all tiles x heads, all a[, all b], D)."""
    dims, parts = len(indices), indices[0].ndim
    for axis, index in enumerate(indices, start=1):
        x = x.index_select(axis, index.flatten())
    x = x.reshape(x.shape[0], *(n for index in indices for n in index.shape), *x.shape[-2:])
    order = [1 + axis * parts + part for part in range(parts) for axis in range(dims)]
    x = x.permute(0, *order[:dims], x.ndim - 2, *order[dims:], x.ndim - 1).flatten(1, dims + 1)
    for part in range(2, parts + 1):
        x = x.flatten(part, part + dims - 1)
    return x
