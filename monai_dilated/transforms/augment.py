"""Augmentation of a whole batch, in 2D or 3D, on the training device. It draws from torch's global generator."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_dilated.bundle.plan import Intensity
from monai_dilated.errors import InputError
from monai_dilated.transforms.appearance import EFFECTS, enhance, tint, uniform, wash_out
from monai_dilated.transforms.slices import slab

_LATTICE = 6  # points along each axis of a bend


def _chosen(count: int, probability: float) -> Tensor:
    """The indices of some items."""
    return (torch.rand(count) < probability).nonzero()[:, 0]


def _rotations(dims: int, plane: tuple[int, int], angles: Tensor) -> Tensor:
    matrices, (a, b) = torch.eye(dims).repeat(len(angles), 1, 1), plane
    matrices[:, a, a] = matrices[:, b, b] = angles.cos()
    matrices[:, a, b], matrices[:, b, a] = -angles.sin(), angles.sin()
    return matrices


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
        washout_probability: the share of CT patches that are made to look as if they had no contrast agent.
        enhancement_probability: the share of CT patches in which each label takes up more or less contrast agent.
        bend: how far a rotated patch is also bent, as a share of its size.
        thin_probability: in 3D, the share of patches that keep only some middle slices, as a short scan would.
        tint_probability: the share of patches whose channels change as a picture's colours do in another light.
        intensity: the fields of the plan's `Intensity`, which tell a CT and its scale.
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
        washout_probability: float = 0.0,
        tint_probability: float = 0.0,
        intensity: Mapping[str, Any] | None = None,
        enhancement_probability: float = 0.0,
        bend: float = 0.0,
        thin_probability: float = 0.0,
    ) -> None:
        if not isinstance(flip_axes, Sequence) or not set(flip_axes) <= set(range(len(roi_size))):
            raise InputError(f"flip_axes must be a list of axes below {len(roi_size)}, got {flip_axes!r}.")
        self.roi_size, self.rotate, self.zoom = tuple(roi_size), math.radians(rotate_degrees), zoom
        self.tilted_planes = [(0, 2), (1, 2)] if tilts and len(roi_size) == 3 else []
        self.warp_probability = warp_probability
        self.flip_axes, self.mirrored_classes, self.quarter_turns = flip_axes, mirrored_classes, quarter_turns
        self.intensity = Intensity(**intensity or {})
        self.effects = {tint: tint_probability} | dict.fromkeys(EFFECTS, appearance_probability)
        self.ct_effects = {wash_out: washout_probability, enhance: enhancement_probability}
        self.bend, self.thin_probability = bend, thin_probability * (len(roi_size) == 3)

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """`(B, C, *crop)` and `(B, 1, *crop)` -> float32 and int64 of the patch's size."""
        images, labels = self._warp(images, labels)
        for axis in self.flip_axes:
            if len(some := _chosen(len(images), 0.5)):
                images[some], labels[some] = images[some].flip(2 + axis), self._mirrored(labels[some], axis)
        for ct_effect, probability in self.ct_effects.items():
            if len(some := _chosen(len(images), probability * self.intensity.hounsfield)):
                images[some] = ct_effect(images[some], labels[some], self.intensity)
        for effect, probability in self.effects.items():
            if len(some := _chosen(len(images), probability)):
                images[some] = effect(images[some])
        for item in _chosen(len(images), self.thin_probability).tolist():
            depth = self.roi_size[2]
            kept = int((depth + 1) ** uniform(0, 1))
            first = (depth - kept + 1) // 2
            for part in (images, labels):
                part[item] = slab(part[item, ..., first : first + kept].clone(), -first, depth)
        return images, labels

    def _warp(self, crops: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        dims, count, crop = len(self.roi_size), len(crops), crops.shape[2:]
        warped = torch.rand(count) < self.warp_probability
        turns = torch.randint(4, (count,)) * self.quarter_turns
        matrices = _rotations(dims, (0, 1), uniform(-self.rotate, self.rotate, count) * warped + math.pi / 2 * turns)
        for plane in self.tilted_planes:
            matrices = matrices @ _rotations(dims, plane, uniform(-self.rotate, self.rotate, count) * warped)
        matrices *= self.zoom ** (uniform(-1, 1, count) * warped)[:, None, None]

        middle: Any = (..., *(slice((old - n) // 2, (old + n) // 2) for old, n in zip(crop, self.roi_size)))
        images, classes = crops[middle].to(torch.float32, copy=True), labels[middle].to(torch.int64, copy=True)
        if len(some := (warped | (turns > 0)).nonzero()[:, 0]):
            grid = self._grid(matrices[some].to(crops.device), crop)
            images[some] = F.grid_sample(crops[some].float(), grid, "bilinear", "border", align_corners=False)
            classes[some] = F.grid_sample(labels[some].float(), grid, "nearest", "border", align_corners=False).long()
        return images, classes

    def _grid(self, matrices: Tensor, crop: Sequence[int]) -> Tensor:
        """`grid_sample` wants coordinates from -1 to 1 over the crop, last axis first."""
        matrices = (matrices * 2 / matrices.new_tensor(crop)[:, None]).flip(1)
        grid = matrices.new_zeros(matrices.shape[:2])
        for axis, n in enumerate(self.roi_size):
            step = matrices[:, :, axis].reshape(len(grid), *(1,) * (axis + 1), -1)
            grid = grid[..., None, :] + (torch.arange(n, device=grid.device)[:, None] - (n - 1) / 2) * step
        if self.bend:  # random shifts on a coarse lattice, and smooth ones between
            shifts = 2 * self.bend * torch.randn(len(grid), len(crop), *[_LATTICE] * len(crop)).to(grid)
            shifts = F.interpolate(shifts, self.roi_size, mode="bicubic" if len(crop) == 2 else "trilinear")
            grid += shifts.movedim(1, -1) * (grid.new_tensor(self.roi_size) / grid.new_tensor(crop)).flip(0)
        return grid

    def _mirrored(self, labels: Tensor, axis: int) -> Tensor:
        if axis == 0 and self.mirrored_classes is not None:
            ignored = len(self.mirrored_classes)
            labels = labels.new_tensor([*self.mirrored_classes, ignored])[labels]
        return labels.flip(2 + axis)
