"""Augmentation of a whole batch, in 2D or 3D, on the training device. It draws from torch's global generator."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from monai.networks.layers import gaussian_1d, separable_filtering
from torch import Tensor

from monai_dilated.errors import InputError


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def _chance(probability: float) -> bool:
    return float(torch.rand(())) < probability


def _rotation(dims: int, plane: tuple[int, int], angle: float) -> Tensor:
    matrix, (a, b) = torch.eye(dims), plane
    matrix[a, a], matrix[a, b], matrix[b, a], matrix[b, b] = (
        math.cos(angle),
        -math.sin(angle),
        math.sin(angle),
        math.cos(angle),
    )
    return matrix


class PatchAugmentation:
    """Cuts a rotated and scaled patch from the middle of each crop, and varies its appearance.

    Args:
        roi_size: the patch.
        rotate_degrees: the largest rotation in the axial plane.
        tilts: in 3D, rotate about the other two axes as well. It suits voxels that are near cubes.
        zoom: the largest factor by which a patch is enlarged or shrunk.
        warp_probability: the share of patches that are rotated and scaled.
        appearance_probability: the chance of each of blur, low resolution, noise, brightness, contrast and gamma.
        flip_axes: the axes to mirror at random: 0 is left-right, 1 front-back, 2 head-foot.
        mirrored_classes: what each class becomes when left and right are mirrored; None keeps them.
        quarter_turns: also turn by multiples of 90 degrees.
    """

    def __init__(
        self,
        roi_size: Sequence[int],
        rotate_degrees: float = 30.0,
        zoom: float = 1.4,
        warp_probability: float = 0.4,
        appearance_probability: float = 0.15,
        flip_axes: Sequence[int] = (),
        mirrored_classes: Sequence[int] | None = None,
        quarter_turns: bool = False,
        tilts: bool = False,
    ) -> None:
        if not isinstance(flip_axes, Sequence) or not set(flip_axes) <= set(range(len(roi_size))):
            raise InputError(f"flip_axes must be a list of axes below {len(roi_size)}, got {flip_axes!r}.")
        self.roi_size, self.rotate, self.zoom = tuple(roi_size), math.radians(rotate_degrees), zoom
        self.tilted_planes = [(0, 2), (1, 2)] if tilts and len(roi_size) == 3 else []
        self.warp_probability, self.appearance_probability = warp_probability, appearance_probability
        self.flip_axes, self.mirrored_classes, self.quarter_turns = flip_axes, mirrored_classes, quarter_turns

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """`(B, C, *crop)` and `(B, 1, *crop)` -> float32 and int64 of the patch's size."""
        pairs = [self._mirror(*self._warp(image[None], label[None])) for image, label in zip(images, labels)]
        return torch.cat([self._restyle(image) for image, _ in pairs]), torch.cat([label for _, label in pairs])

    def _warp(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        dims, crop = len(self.roi_size), image.shape[2:]
        warped = _chance(self.warp_probability)
        angle = _uniform(-self.rotate, self.rotate) * warped + math.pi / 2 * int(_uniform(0, 4)) * self.quarter_turns
        if not (warped or angle):
            middle = (
                slice(None),
                slice(None),
                *(slice((old - n) // 2, (old + n) // 2) for old, n in zip(crop, self.roi_size)),
            )
            return image[middle].float(), label[middle].long()
        matrix = _rotation(dims, (0, 1), angle)
        for plane in self.tilted_planes if warped else ():
            matrix = matrix @ _rotation(dims, plane, _uniform(-self.rotate, self.rotate))
        matrix *= self.zoom ** (_uniform(-1, 1) * warped)
        # `grid_sample` wants coordinates from -1 to 1 over the crop, last axis first.
        matrix = (matrix * 2 / torch.tensor(crop)[:, None]).flip(0).to(image.device)
        grid = torch.zeros(dims, device=image.device)
        for axis, n in enumerate(self.roi_size):
            grid = grid[..., None, :] + (torch.arange(n, device=image.device)[:, None] - (n - 1) / 2) * matrix[:, axis]
        image = F.grid_sample(image.float(), grid[None], "bilinear", "border", align_corners=False)
        return image, F.grid_sample(label.float(), grid[None], "nearest", "border", align_corners=False).long()

    def _mirror(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        for axis in self.flip_axes:
            if _chance(0.5):
                image, label = image.flip(2 + axis), label.flip(2 + axis)
                if axis == 0 and self.mirrored_classes is not None:
                    label = label.new_tensor([*self.mirrored_classes, len(self.mirrored_classes)])[
                        label
                    ]  # the last: ignored
        return image, label

    def _restyle(self, image: Tensor) -> Tensor:
        probability, mode = self.appearance_probability, "bilinear" if image.ndim == 4 else "trilinear"
        if _chance(probability):
            kernel = gaussian_1d(torch.tensor(_uniform(0.4, 1.0)), truncated=3).to(image)
            image = separable_filtering(image, [kernel / kernel.sum()] * len(self.roi_size), mode="replicate")
        if _chance(probability):
            factor = _uniform(0.4, 1.0)
            coarse = F.interpolate(image, [math.ceil(n * factor) for n in self.roi_size], mode=mode)
            image = F.interpolate(coarse, self.roi_size, mode=mode)
        if _chance(probability):
            image = image + _uniform(0, 0.2) * torch.randn_like(image)
        # The rest leave the darkest value alone: in a clipped CT it is air, which never changes.
        low, high = image.aminmax()
        if _chance(probability):
            image = low + (image - low) * _uniform(0.75, 1.25)
        if _chance(probability):
            mean = image.mean()
            image = (mean + (image - mean) * _uniform(0.75, 1.25)).where(image > low, low).clamp(low, high)
        if _chance(probability) and high > low:
            image = low + (high - low) * ((image - low) / (high - low)) ** (1.4 ** _uniform(-1, 1))
        return image
