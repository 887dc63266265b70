"""Post-processing: taking stray pieces out of a mask."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform
from monai.utils import convert_to_dst_type

from monai_dilated.data.runs import Runs


class DropStrayPiecesd(MapTransform):
    """Drop each connected piece that is much smaller than the largest of its label.

    Unlike keeping the largest piece alone, it spares an organ that the scan's edge cuts in two. It does not suit
    lesions, which come in all sizes.

    Args:
        keys: masks `(1, x, y, z)`.
        share: of the largest piece's voxels; smaller pieces become background.
    """

    def __init__(self, keys: KeysCollection = "pred", share: float = 0.2) -> None:
        super().__init__(keys)
        self.share = share

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        data = dict(data)
        for key in self.key_iterator(data):
            runs = Runs(np.asarray(data[key].cpu())[0])
            mask = runs.keeping(runs.share_of_largest >= self.share)
            data[key] = convert_to_dst_type(torch.from_numpy(mask)[None], data[key])[0]
        return data
