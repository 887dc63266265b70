"""The two dictionary transforms of a bundle's `preprocessing`."""

import math
from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from monai_dilated.bundle.plan import Intensity
from monai_dilated.errors import InputError
from monai_dilated.io.scan import LPS_TO_RAS, Scan, check_affine, check_orientation, show_shape
from monai_dilated.io.search import source_of
from monai_dilated.io.sources import Source, read_scan
from monai_dilated.transforms.grid import Grid
from monai_dilated.transforms.intensity import Scaler, sample_values, why_not_hounsfield
from monai_dilated.transforms.resample import resample_image

MOST_GRID_VOXELS = 2**30


class LoadScand(MapTransform):
    """Read a path into a MetaTensor `(channels, x, y, z)`. An image that is in memory already passes through.

    Given a `Source` or a `Scan`, it also keeps the scan under `<key>_scan`.

    Args:
        keys: the entries to load.
        orientation: for NIfTI headers that leave the sides open: "sform", "qform", or axis codes such as "LPS".
    """

    def __init__(self, keys: KeysCollection = "image", orientation: str | None = None) -> None:
        super().__init__(keys)
        self.orientation = check_orientation(orientation)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            value = data[key]
            if isinstance(value, (Source, Scan)):
                scan = data[f"{key}_scan"] = value if isinstance(value, Scan) else read_scan(value, self.orientation)
            elif isinstance(value, (str, PathLike)):
                scan = read_scan(source_of(Path(value)), self.orientation)
            else:
                continue
            meta = {"filename_or_obj": str(scan.path), "original_affine": scan.affine, "original_channel_dim": 0}
            meta["is_picture"] = scan.is_picture
            data[key] = MetaTensor(torch.from_numpy(scan.voxels), affine=torch.tensor(scan.affine), meta=meta)
        return data


class ToNetworkGridd(MapTransform):
    """Turn a scan upright (RAS+), resample it and scale its values, as a plan says.

    Args:
        keys: MetaTensors `(x, y, z)` or `(channels, x, y, z)`, with their affines.
        spacing_mm: the network's voxel size.
        intensity: the fields of `Intensity`.
        roi_size: the network's patch. Its length tells a 2D network from a 3D one.
        channels: how many the scan must have.
        pictures: whether the model takes pictures, or volumes.
        whole_slices: resize each axial slice to `roi_size`, whatever its spacing.
        check_values: refuse a scan that is not in Hounsfield units, if the training scans were.
    """

    def __init__(
        self,
        keys: KeysCollection,
        spacing_mm: Sequence[float],
        intensity: Mapping[str, Any],
        roi_size: Sequence[int],
        channels: int = 1,
        pictures: bool = False,
        whole_slices: bool = False,
        check_values: bool = True,
    ) -> None:
        super().__init__(keys)
        self.spacing_mm, self.intensity, self.channels = spacing_mm, Intensity(**intensity), channels
        self.spatial_dims, self.slice_size = len(roi_size), roi_size[:2] if whole_slices else None
        self.pictures, self.check_values = pictures, check_values and self.intensity.hounsfield

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            data[key] = self._convert(data[key])
        return data

    def _convert(self, image: Any) -> MetaTensor:
        name, voxels, affine = self._unpack(image)
        grid = Grid.fit(voxels.shape[1:], affine, self.spacing_mm, self.spatial_dims, self.slice_size)
        upright = grid.upright(voxels)
        if math.prod(grid.shape[:2]) * max(grid.shape[2], upright.shape[-1]) > MOST_GRID_VOXELS:
            raise InputError(
                f"{name}: would be {show_shape(grid.shape)} voxels at the model's spacing, over the limit of "
                f"{MOST_GRID_VOXELS:,}. Check the voxel size and units in its header, or crop it."
            )
        channels, not_finite = [], 0
        for index, channel in enumerate(upright):
            values = sample_values(channel)
            if self.check_values and index == 0 and (reason := why_not_hounsfield(values)):
                raise InputError(
                    f"{name}: this model needs a CT in Hounsfield units, but {reason}. Use the original scan; "
                    "if these are Hounsfield units, add --check_values false."
                )
            scaler = Scaler(self.intensity, values)
            channels.append(scaler.standardise(resample_image(channel, grid.shape, scaler.clean)))
            not_finite += scaler.not_finite
        result: Tensor = channels[0][None] if len(channels) == 1 else torch.stack(channels)
        meta = {"original_affine": affine} | dict(image.meta) | grid.to_meta()
        return MetaTensor(result, meta=meta | {"affine": torch.tensor(grid.affine), "not_finite": np.array(not_finite)})

    def _unpack(self, image: Any) -> tuple[str, np.ndarray, np.ndarray]:
        """The name, the voxels `(channels, x, y, z)` and the affine to RAS+."""
        if not isinstance(image, MetaTensor) or image.ndim not in (3, 4) or image.affine.shape != (4, 4):
            raise InputError(
                "An image in memory must be a MetaTensor of (x, y, z) or (channels, x, y, z) with its affine."
            )
        name, affine = str(image.meta.get("filename_or_obj", "the image")), image.affine.cpu().numpy()
        if "original_affine" not in image.meta and np.array_equal(affine, np.eye(4)):
            raise InputError(
                f"{name}: has no affine, so its size and sides are unknown. Set its affine and original_affine."
            )
        check_affine(Path(name), affine)
        if image.meta.get("space") == "LPS":
            affine = LPS_TO_RAS @ affine
        voxels = image.as_tensor().cpu().numpy()
        if voxels.ndim == 3:
            voxels = voxels[None]
        elif image.meta.get("original_channel_dim") in (-1, 3) and len(voxels) != self.channels:
            voxels = np.moveaxis(voxels, -1, 0)
        if bool(image.meta.get("is_picture", self.pictures)) != self.pictures:
            found, wanted = ("volume", "pictures") if self.pictures else ("picture", "volumes")
            raise InputError(f"{name}: is a {found}, and this model was trained on {wanted}. Use another model.")
        if self.intensity.least_std and voxels.dtype == np.uint16:
            voxels = voxels / np.float32(257)
        if self.pictures and {len(voxels), self.channels} == {1, 3}:
            voxels = voxels.repeat(3, 0) if self.channels == 3 else np.tensordot([0.299, 0.587, 0.114], voxels, 1)[None]
        if len(voxels) != self.channels:
            raise InputError(
                f"{name}: has {len(voxels)} channels or time points, and this model takes {self.channels}. "
                "Export just the volumes that it was trained on; files named _0000, _0001 count as channels."
            )
        return name, voxels, affine
