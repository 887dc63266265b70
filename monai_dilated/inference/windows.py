"""Running a network over a volume, as a stream of axial planes of logits. The whole volume's logits never exist."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from monai_dilated.transforms.slices import crop_or_pad, slab, slices_with_context

Predictor = Callable[[Tensor], Tensor]
_WINDOW_STEP = 32
_SURELY_BACKGROUND = 20.0  # the logit outside the box


def window_starts(size: int, window: int, overlap: float) -> list[int]:
    """The fewest evenly spread windows that cover an axis; on a short axis, one that is centred on it."""
    if size <= window:
        return [(size - window) // 2]
    steps = math.ceil((size - window) / max(window * (1 - overlap), 1))
    return [round(i * (size - window) / steps) for i in range(steps + 1)]


def window_weights(size: int, window: int, overlap: float) -> list[tuple[int, Tensor]]:
    """Each window's start, and Gaussian weights for its part of the axis, which add up to 1 over the windows."""
    starts, position = window_starts(size, window, overlap), torch.arange(size, dtype=torch.float64)
    bells = [torch.exp(-0.5 * ((position - start - (window - 1) / 2) / (window / 8)) ** 2) for start in starts]
    inside = [(position >= start) & (position < start + window) for start in starts]
    total = torch.stack([bell * mask for bell, mask in zip(bells, inside)]).sum(0)
    return [(start, (bell / total)[mask].float()) for start, bell, mask in zip(starts, bells, inside)]


def content_box(volume: Tensor, fill: float, roi_size: Sequence[int]) -> list[slice]:
    """The range of x and of y that holds all but `fill` (in a CT, the air), widened to a window where it can be."""
    has_content, box = volume.amax((0, 3)) > fill, []
    for axis, window in enumerate(roi_size[:2]):
        size, found = has_content.shape[axis], has_content.any(1 - axis).nonzero()
        first, end = (int(found[0]), int(found[-1]) + 1) if len(found) else (0, size)
        length = min(max(end - first, window), size)
        start = min(max((first + end - length) // 2, 0), size - length)
        box.append(slice(start, start + length))
    return box


def stretched(window: int, size: int, stretch: float) -> int:
    """One somewhat longer window, in steps that any U-Net can halve, in place of two that nearly coincide."""
    longer = math.ceil(size / _WINDOW_STEP) * _WINDOW_STEP
    return longer if window < size and longer <= window * (1 + stretch) else window


def blend_windows(
    batch: Tensor, predict: Predictor, roi_size: Sequence[int], overlap: float, fill: float, box: Sequence[slice]
) -> Tensor:
    """`(B, C, x, y[, z])` -> float32 logits `(B, [z, ]y, x, classes)`, from windows that slide over `box`."""
    content = batch[:, :, box[0], box[1]]
    axes = [window_weights(n, window, overlap) for n, window in zip(content.shape[2:4], roi_size)]
    total = None
    for (x, x_weights), (y, y_weights) in product(*axes):
        logits = predict(crop_or_pad(content, (x, y, 0)[: len(roi_size)], roi_size, fill))
        logits = logits[:, :, max(-x, 0) :, max(-y, 0) :][:, :, : len(x_weights), : len(y_weights)]
        logits = logits.movedim(1, -1)  # as they lie in memory: to turn each window would take longer than to add it
        if total is None:
            total = torch.zeros(len(batch), *batch.shape[2:4], *logits.shape[3:], device=logits.device)
            total[..., 0] = _SURELY_BACKGROUND
            inside = total[:, box[0], box[1]]
            inside[..., 0] = 0
        part = inside[:, max(x, 0) :, max(y, 0) :][:, : len(x_weights), : len(y_weights)]
        weights = torch.outer(x_weights, y_weights).to(logits.device)
        part.addcmul_(logits, weights.view(*weights.shape, *(1,) * (logits.ndim - 3)))
    assert total is not None
    return total.permute(0, *range(total.ndim - 2, 0, -1), -1)


def slice_logits(volume: Tensor, blend: Predictor, context: int, batch_size: int) -> Iterator[Tensor]:
    """The planes `(y, x, classes)` of a volume `(C, x, y, z)`, through a 2D network."""
    for z in torch.arange(volume.shape[-1]).split(batch_size):
        yield from blend(slices_with_context(volume, z, context))


def slab_logits(volume: Tensor, blend: Predictor, depth: int, overlap: float) -> Iterator[Tensor]:
    """The same through a 3D network. A plane is handed on as soon as the last window has passed it."""
    waiting: list[Tensor] = []
    done = 0
    for start, weights in window_weights(volume.shape[-1], depth, overlap):
        while done < start:
            done += 1
            yield waiting.pop(0)
        planes = blend(slab(volume[None], start, depth))[0, max(-start, 0) :]
        for i, weight in enumerate(weights.tolist()):
            if i < len(waiting):
                waiting[i].add_(planes[i], alpha=weight)
            else:
                waiting.append(planes[i] * weight)
        del planes
    yield from waiting
