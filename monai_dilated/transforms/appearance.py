"""Random changes to the values of a batch `(B, C, *spatial)`. They draw from torch's global generator."""

import math

import torch
import torch.nn.functional as F
from monai.networks.layers import gaussian_1d, separable_filtering
from torch import Tensor

from monai_dilated.bundle.plan import Intensity

_UNENHANCED_HU = (5, 60)  # soft tissue without contrast agent
_FAT_HU, _ENHANCEMENT_HU = -30, 40


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def _per_item(low: float, high: float, images: Tensor) -> Tensor:
    return uniform(low, high, len(images), *(1,) * (images.ndim - 1)).to(images)


def _extremes(images: Tensor) -> tuple[Tensor, Tensor]:
    axes = tuple(range(1, images.ndim))
    return images.amin(axes, keepdim=True), images.amax(axes, keepdim=True)


def blur(images: Tensor) -> Tensor:
    kernel = gaussian_1d(uniform(0.4, 1.0), truncated=3).to(images)
    return separable_filtering(images, [kernel / kernel.sum()] * (images.ndim - 2), mode="replicate")


def coarsen(images: Tensor) -> Tensor:
    factor, size, mode = float(uniform(0.4, 1.0)), images.shape[2:], "bilinear" if images.ndim == 4 else "trilinear"
    return F.interpolate(F.interpolate(images, [math.ceil(n * factor) for n in size], mode=mode), size, mode=mode)


def add_noise(images: Tensor) -> Tensor:
    return images + _per_item(0, 0.2, images) * torch.randn_like(images)


# The next three leave the darkest value alone: in a clipped CT it is air, which never changes.


def vary_brightness(images: Tensor) -> Tensor:
    low = _extremes(images)[0]
    return low + (images - low) * _per_item(0.75, 1.25, images)


def vary_contrast(images: Tensor) -> Tensor:
    (low, high), mean = _extremes(images), images.mean(tuple(range(1, images.ndim)), keepdim=True)
    return (mean + (images - mean) * _per_item(0.75, 1.25, images)).where(images > low, low).clamp(low, high)


def vary_gamma(images: Tensor) -> Tensor:
    low, high = _extremes(images)
    return low + (high - low) * ((images - low) / (high - low).clamp(min=1e-6)) ** (1.4 ** _per_item(-1, 1, images))


EFFECTS = (blur, coarsen, add_noise, vary_brightness, vary_contrast, vary_gamma)


def tint(images: Tensor) -> Tensor:
    """Another light and camera: a gain for all channels, and a smaller gain and an offset for each."""
    by_channel = (*images.shape[:2], *(1,) * (images.ndim - 2))
    gains = 1.6 ** _per_item(-1, 1, images) * uniform(0.85, 1.15, *by_channel).to(images)
    offsets = _per_item(-0.3, 0.3, images) + uniform(-0.1, 0.1, *by_channel).to(images)
    mean = images.mean(tuple(range(2, images.ndim)), keepdim=True)
    return mean + (images - mean) * gains + offsets


def wash_out(images: Tensor, labels: Tensor, intensity: Intensity) -> Tensor:
    """Take most of the contrast agent out of a CT: each class sinks towards a plain tissue value of its own."""
    shape = len(images), int(labels.max()) + 1
    plain = (uniform(*_UNENHANCED_HU, *shape) - intensity.mean) / intensity.std
    share = (uniform(0.5, 1.2, shape[0], 1) * uniform(0.8, 1.2, *shape)).clamp(max=1)
    # The background holds bone, which keeps its value, and muscle, which took up little.
    plain[:, 0] = (_UNENHANCED_HU[1] - intensity.mean) / intensity.std
    share[:, 0] = share[:, 0] * uniform(0, 1, shape[0])
    agent = _by_voxel(share, labels) * (images - _by_voxel(plain, labels)).clamp(min=0)
    return (images - _softened(agent)).maximum(_extremes(images)[0])


def enhance(images: Tensor, labels: Tensor, intensity: Intensity) -> Tensor:
    """Another phase of the contrast agent, or some that was swallowed: each class gains or loses a value of its own."""
    change = _ENHANCEMENT_HU / intensity.std * torch.randn(len(images), int(labels.max()) + 1)
    change[:, 0] = 0
    is_tissue = images > (_FAT_HU - intensity.mean) / intensity.std  # gas and fat take up none
    return (images + _softened(_by_voxel(change, labels) * is_tissue)).clamp(*_extremes(images))


def _by_voxel(by_class: Tensor, labels: Tensor) -> Tensor:
    return by_class.to(labels.device).gather(1, labels.flatten(1)).view(labels.shape)


def _softened(change: Tensor) -> Tensor:
    """So that the scan's noise stays, and the labels' outlines do not show."""
    kernels = [change.new_tensor(taps) for taps in ([0.25, 0.5, 0.25], [0.25, 0.5, 0.25], [1.0])]
    return separable_filtering(change, kernels[: change.ndim - 2], "replicate")
