import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

from monai_dilated import DilatedUNet, segment
from monai_dilated.components import DropStrayPiecesd
from tests.helpers import refused, voxels


@pytest.mark.parametrize("largest_batch", [1, 0])
def test_running_out_of_memory_lowers_the_batch_and_then_names_the_cure(model, scan, mask, monkeypatch, largest_batch):
    predict = DilatedUNet.predict

    def cramped(network, image):
        if len(image) > largest_batch:
            raise torch.OutOfMemoryError
        return predict(network, image)

    monkeypatch.setattr(DilatedUNet, "predict", cramped)
    if largest_batch:
        assert np.mean(voxels(segment(scan, model)) == mask) > 0.999
    else:
        with refused("ran out of memory.*--device cpu"):
            segment(scan, model)


@pytest.mark.parametrize("seed", range(5))
def test_stray_pieces_are_those_that_scipy_finds_small(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 25, 20)), 1)
    mask = np.select([noise > 0.25, noise < -0.25], [3, 200]).astype(np.uint8)
    expected = mask.copy()
    for label in (3, 200):
        pieces = ndimage.label(mask == label, np.ones((3, 3, 3)))[0]
        sizes = np.bincount(pieces.ravel())
        expected[(pieces > 0) & (sizes[pieces] / sizes[1:].max() < 0.3)] = 0
    found = DropStrayPiecesd(share=0.3)({"pred": MetaTensor(mask[None], meta={"kept": 1})})["pred"]
    assert np.array_equal(found[0], expected) and found.meta["kept"] and (expected != mask).any()
    assert not DropStrayPiecesd()({"pred": torch.zeros(1, 3, 3, 3, dtype=torch.uint8)})["pred"].any()
