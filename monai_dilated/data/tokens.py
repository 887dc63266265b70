"""The shape of a DilatedUNet that suits a patch and its spacing."""

import math
from collections.abc import Sequence
from typing import Any

_TOKEN, _KERNEL, _SHORT_KERNEL, _MOST_LEVELS = 4, 5, 3, 4
_SMALL_PATCH = 64**3


def derive_tokens(
    roi_size: Sequence[int], spacing_mm: Sequence[float], levels: int | None = None, coarsened: bool = False
) -> dict[str, Any]:
    """`patch_size`, `kernel_size`, `depths`, `dilations` and `conv_features`.

    A token is four voxels long, and fewer along a coarse axis, so that it is near a cube in mm. Where it is long even
    so, the window is shorter. Levels are added while a window fits the coarsest, and a dilated window spans the patch.
    A small patch holds small structures, and can afford a wider path at full resolution. On a `coarsened`
    grid, the path would find no fine detail.
    """
    spacing = spacing_mm[: len(roi_size)]
    coarseness = [2 ** round(math.log2(mm / min(spacing))) for mm in spacing]
    patch = [max(_TOKEN // factor, 1) for factor in coarseness]
    kernel = [_SHORT_KERNEL if factor > _TOKEN else _KERNEL for factor in coarseness]
    grids = [[math.ceil(n / p / 2**level) for n, p in zip(roi_size, patch)] for level in range(levels or _MOST_LEVELS)]
    if levels is None:
        grids = grids[: max(sum(max(grid) >= _KERNEL for grid in grids), 2)]
    dilations = [[max(n // w, 1) for n, w in zip(grid, kernel)] for grid in grids]
    return {
        "patch_size": patch,
        "kernel_size": kernel,
        "depths": [2] * len(grids),
        "dilations": dilations,
        "conv_features": 0 if coarsened else 32 if math.prod(roi_size) <= _SMALL_PATCH else 16,
    }
