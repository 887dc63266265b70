"""The model that comes with the package."""

import json

import nibabel as nib
import numpy as np
import pytest

from monai_dilated import evaluate, segment, train
from tests.helpers import BUNDLES, dice, shared_data, voxels

MODEL = BUNDLES / "abdomen_ct"
SPLEEN, RIGHT_KIDNEY, LEFT_KIDNEY, LIVER = 1, 2, 3, 6
SYNAPSE = (1, 2, 3, 4, 6, 7, 8, 11)


def test_it_is_one_small_file_with_thirteen_organs_and_names_no_path():
    assert (MODEL / "models/model.pt").stat().st_size <= 40e6
    assert len(json.loads((MODEL / "models/plan.json").read_text())["labels"]) == 14
    assert not any('"/' in path.read_text() for path in MODEL.glob("configs/*"))


def test_it_finds_the_organs_of_another_hospitals_scan():
    mask = voxels(segment(shared_data("formats/ct/abdomen_3mm_short.nii.gz")))
    reference = voxels(shared_data("formats/ct/abdomen_3mm_short_mask.nii.gz"))
    assert min(dice(mask, reference, [SPLEEN, RIGHT_KIDNEY, LEFT_KIDNEY, LIVER])) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("slices", [slice(15, 16), slice(13, 17)])
def test_it_finds_them_in_fewer_slices_than_its_patch_has(slices):
    mask = voxels(segment(nib.load(shared_data("formats/ct/abdomen_3mm_short.nii.gz")).slicer[:, :, slices]))
    reference = voxels(shared_data("formats/ct/abdomen_3mm_short_mask.nii.gz"))[:, :, slices]
    assert min(dice(mask, reference, [SPLEEN, RIGHT_KIDNEY, LEFT_KIDNEY, LIVER])) > 0.88


@pytest.mark.slow
def test_a_wider_field_of_view_does_not_change_the_mask():
    scan = nib.load(shared_data("formats/ct/abdomen_3mm_short.nii.gz"))
    padded = np.pad(voxels(scan), [(30, 20), (40, 25), (0, 0)], constant_values=-3024)
    wide = voxels(segment(nib.Nifti1Image(padded, scan.affine)))[30:-20, 40:-25]
    assert min(dice(wide, voxels(segment(scan)), [SPLEEN, RIGHT_KIDNEY, LEFT_KIDNEY, LIVER])) > 0.93


@pytest.mark.slow
def test_it_scores_what_its_card_says(tmp_path):
    data = shared_data("btcv")
    segment(data / "imagesTs", output=tmp_path / "masks")
    summary = evaluate(tmp_path / "masks", data / "labelsTs", tmp_path / "results")["summary"]
    assert np.mean([row["dice"] for row in summary if row["label"] in SYNAPSE]) == pytest.approx(0.881, abs=0.003)


def test_it_can_be_fine_tuned_by_name(dataset, tmp_path):
    run = train(dataset, tmp_path / "run", finetune="abdomen_ct", minutes=0.05, roi_size=[32, 32, 8], val_fraction=0)
    ours, parent = (json.loads((root / "configs/inference.json").read_text()) for root in (run, MODEL))
    assert ours["network_def"] == parent["network_def"] | {"out_channels": 5}
