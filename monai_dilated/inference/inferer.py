"""The inferer: from an image on the network's grid to an integer mask on the scan's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import Tensor, nn

from monai_dilated.errors import InputError
from monai_dilated.inference.windows import Predictor, blend_windows, content_box, slab_logits, slice_logits, stretched
from monai_dilated.layers.convolution import channels_last
from monai_dilated.runtime import autocast, check_precision
from monai_dilated.transforms.grid import Grid
from monai_dilated.transforms.resample import GapArgmax, resample_depth

OnPlane = Callable[[int, Tensor], None] | None


class StreamingInferer(Inferer):
    """Streams a volume through a 2D or 3D network, and returns label ids `(1, 1, *shape of the scan)`.

    The mask is the argmax of the logits after linear resampling to the scan's grid. The input is a batch of one
    from `ToNetworkGridd`.

    Args:
        roi_size: the network's patch: two lengths for axial slices, or three. A larger image gets a sliding window.
        label_ids: the id of each of the network's outputs.
        context_slices: the neighbours on each side that a 2D network takes as further channels.
        overlap: the least share of a window that the next one covers too.
        stretch: the share by which a window may grow along x or y, if it then covers the whole axis.
        batch_size: the slices that a 2D network takes at once.
        precision: "float32", "bfloat16", "float16", or "auto" for bfloat16 where the processor has it.
        mirror: also predict the mirror images along `flip_axes`, and average.
        flip_axes, mirrored_classes: the mirroring that the network was trained with; see `PatchAugmentation`.
    """

    def __init__(
        self,
        roi_size: Sequence[int],
        label_ids: Sequence[int],
        context_slices: int = 0,
        overlap: float = 0.25,
        stretch: float = 0.0,
        batch_size: int = 4,
        precision: str = "auto",
        mirror: bool = False,
        flip_axes: Sequence[int] = (),
        mirrored_classes: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(overlap, (int, float)) or not 0 <= overlap < 1:
            raise InputError(f"overlap must be at least 0 and below 1, got {overlap!r}.")
        if mirror and not flip_axes:
            raise InputError(
                "This model was trained without flip_axes, so mirroring would spoil its masks. Leave mirror off."
            )
        self.roi_size, self.context_slices, self.overlap = tuple(roi_size), context_slices, overlap
        self.stretch = stretch
        self.label_ids = np.array(label_ids, np.min_scalar_type(max(label_ids)))
        self.batch_size = batch_size
        self.precision = check_precision(precision)
        self.mirrored_classes = mirrored_classes
        self.flips = [axes for n in range(len(flip_axes) + 1 if mirror else 1) for axes in combinations(flip_axes, n)]

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Callable, *args: Any, on_plane: OnPlane = None) -> MetaTensor:
        """`on_plane` is given the number and the logits `(y, x, classes)` of each axial plane of the scan."""
        grid = self._grid(inputs)
        assert isinstance(inputs, MetaTensor)
        stretch = 0 if isinstance(network, torch.jit.ScriptModule) else self.stretch  # a trace takes one size
        weights = network.parameters() if isinstance(network, nn.Module) else iter(())
        device = next(weights, inputs).device
        mask = np.empty(grid.scan_shape, self.label_ids.dtype, order="F")
        planes, predict = grid.upright(mask).T, partial(self._predict, network, device)
        # If a GPU runs out of memory: one slice at a time, and then the scan and the stitching on the CPU.
        for batch_size, place in dict.fromkeys([(self.batch_size, device), (1, device), (1, torch.device("cpu"))]):
            logits_of = partial(self._logits, predict=predict, batch_size=batch_size, stretch=stretch)
            with suppress(torch.OutOfMemoryError):
                self._fill(planes, inputs.as_tensor()[0].to(place), logits_of, on_plane)
                break
        else:
            raise InputError("The GPU ran out of memory. Close other programs that use it, or add --device cpu.")
        # torch can do little with uint16.
        result = MetaTensor(torch.from_numpy(mask if mask.dtype == np.uint8 else mask.astype(np.int32))[None, None])
        result.copy_meta_from(inputs)
        affine = torch.tensor(grid.scan_affine)
        result.meta["affine"] = affine[None] if inputs.is_batch else affine
        return result

    def _grid(self, inputs: Tensor) -> Grid:
        if (
            not isinstance(inputs, MetaTensor)
            or "grid_shape" not in inputs.meta
            or inputs.ndim != 5
            or len(inputs) != 1
        ):
            raise InputError(
                "StreamingInferer takes one scan (1, channels, x, y, z), as the bundle's preprocessing leaves it."
            )
        return Grid.of_image(inputs)

    def _fill(self, planes: np.ndarray, volume: Tensor, logits_of: Callable, on_plane: OnPlane) -> None:
        argmax = GapArgmax(volume.shape[2:0:-1], planes.shape[1:], volume.device)
        first = 0
        for gap in resample_depth(logits_of(volume), volume.shape[3], len(planes)):
            for z, classes in enumerate(argmax(gap), first):
                planes[z] = self.label_ids.take(classes.cpu().numpy())
            if on_plane is not None:
                for z, logits in enumerate(gap.planes(), first):
                    on_plane(z, logits)
            first += len(gap.weights)

    def _logits(self, volume: Tensor, predict: Predictor, batch_size: int, stretch: float) -> Iterator[Tensor]:
        fill = float(volume.amin())
        box = content_box(volume, fill, self.roi_size)
        plane = [stretched(n, side.stop - side.start, stretch) for n, side in zip(self.roi_size, box)]
        roi_size = (*plane, *self.roi_size[2:])
        blend = partial(blend_windows, predict=predict, roi_size=roi_size, overlap=self.overlap, fill=fill, box=box)
        if len(self.roi_size) == 2:
            return slice_logits(volume, blend, self.context_slices, batch_size)
        return slab_logits(volume, blend, self.roi_size[2], self.overlap)

    def _predict(self, network: Callable, device: torch.device, patches: Tensor) -> Tensor:
        views, place, patches = [], patches.device, channels_last(patches.to(device))
        for axes in self.flips:
            dims = [2 + axis for axis in axes]
            with autocast(patches.device, self.precision):
                logits = network(patches.flip(dims) if dims else patches)
            if logits.shape[1] != len(self.label_ids):
                raise InputError(
                    f"The network has {logits.shape[1]} outputs, but label_ids lists {len(self.label_ids)}."
                )
            if 0 in axes and self.mirrored_classes is not None:
                logits = logits[:, list(self.mirrored_classes)]
            views.append(logits.flip(dims).float() if dims else logits)
        logits = views[0] if len(views) == 1 else torch.stack(views).mean(0)
        if not logits.sum(dtype=torch.float32 if logits.dtype == torch.float16 else None).isfinite():
            raise InputError("The network's output is not a number: its weights are broken. Train or fetch it again.")
        return logits.to(place)


def plane_probabilities(logits: Tensor, size: Sequence[int]) -> Tensor:
    """Logits `(y, x, classes)` -> probabilities `(classes, *size)` whose argmax is the mask."""
    return F.interpolate(logits.movedim(-1, 0)[None], tuple(size), mode="bilinear")[0].softmax(0)
