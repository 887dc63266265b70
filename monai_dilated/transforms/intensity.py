"""Voxel values: checking that they are what a model expects, and scaling them."""

import numpy as np
import torch
from torch import Tensor

from monai_dilated.bundle.plan import Intensity


def sample_values(voxels: np.ndarray, count: int = 200_000) -> np.ndarray:
    """The finite values on a coarse lattice of about `count` voxels."""
    step = max(round((voxels.size / count) ** (1 / max(sum(n > 1 for n in voxels.shape), 1))), 1)
    values = voxels[::step, ::step, ::step].astype(np.float32).ravel()
    return values[np.isfinite(values)]


def why_not_hounsfield(values: np.ndarray) -> str | None:
    """Say why these values cannot be those of a CT of a body in Hounsfield units, or return None."""
    if not values.size or values.min() == values.max():
        return "all its voxels have the same value"
    low, high = np.percentile(values, [0.1, 99.9])
    span = f"its values run from {low:.4g} to {high:.4g}"
    if high - low < 50:
        return f"{span}, as if rescaled"
    # In a real CT, dense bone near 1000 is rare, and rarer than spongy bone.
    if np.mean(abs(values - 1025) < 175) > 0.03 + 3 * np.mean(abs(values - 500) < 200):
        return f"{span}, with tissue near 1000, as in an MR or a CT shifted by 1024"
    if low > -20:
        return f"{span}, with no fat or air below zero, as in an MR or a CT that was rescaled or shifted"
    return None


class Scaler:
    """The scaling of one channel of one scan: `clean` comes before resampling, and `standardise` after it."""

    def __init__(self, intensity: Intensity, values: np.ndarray) -> None:
        self.intensity = intensity
        self.background = intensity.clip[0] if intensity.clip else float(values.min()) if values.size else 0.0
        self.not_finite = 0

    def clean(self, slab: Tensor) -> Tensor:
        if not slab.sum().isfinite():
            self.not_finite += int((~slab.isfinite()).sum())
            slab.nan_to_num_(self.background, self.background, self.background)
        return slab.clamp_(*self.intensity.clip) if self.intensity.clip else slab

    def standardise(self, image: Tensor) -> Tensor:
        if self.intensity.clip:
            return image.sub_(self.intensity.mean).div_(self.intensity.std)
        std, mean = torch.std_mean(image, correction=0)
        return image.sub_(mean).div_(max(float(std), self.intensity.least_std) or 1)
