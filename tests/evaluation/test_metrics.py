import math

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage, stats

from monai_dilated.evaluation import surface
from monai_dilated.evaluation.metrics import Geometry, score_labels
from monai_dilated.evaluation.statistics import Patients
from tests.helpers import shared_data, voxels


def score(mask, truth, spacing, tolerance=1.0, **options):
    return score_labels(mask, truth, Geometry(mask.shape, np.diag(spacing)), tolerance, **options)


def blobs(rng, shape):
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), 2.5) + 0.02 * (i == 0) for i in range(3)]
    return np.argmax(fields, axis=0).astype(np.uint8)


def assert_matches_monai_and_medpy(mask, truth, spacing, labels):
    binary = pytest.importorskip("medpy.metric.binary", reason="MedPy, of the dev extra, is not installed")
    rows = score(mask, truth, spacing, 2.2, voxel_hd95=True)
    for label in labels:
        a, b = (ids.squeeze() == label for ids in (mask, truth))
        mm = [float(step) for step in spacing[: a.ndim]]
        tensors = [torch.tensor(x)[None, None] for x in (a, b)]
        options = {"include_background": True, "spacing": mm}
        expected = {
            "dice": binary.dc(a, b),
            "iou": binary.jc(a, b),
            "sensitivity": binary.sensitivity(a, b),
            "specificity": binary.specificity(a, b),
            "precision": binary.precision(a, b),
            "accuracy": np.mean(a == b),
            "hd_mm": binary.hd(a, b, mm),
            "hd95_voxels": binary.hd95(a, b),
            "hd95_mm": metrics.compute_hausdorff_distance(*tensors, percentile=95, **options),
            "assd_mm": metrics.compute_average_surface_distance(*tensors, symmetric=True, **options),
            "surface_dice": metrics.compute_surface_dice(*tensors, [2.2], **options),
        }
        assert {key: rows[label][key] for key in expected} == pytest.approx(
            {k: float(v) for k, v in expected.items()}, 1e-4
        )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(8))
def test_metrics_match_monai_and_medpy(seed, monkeypatch):
    monkeypatch.setattr(surface, "_VOXELS_PER_SLAB", 1000 * (seed + 1))
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(25, 40, 2), 1 if seed % 4 == 3 else rng.integers(9, 20))
    assert_matches_monai_and_medpy(blobs(rng, shape), blobs(rng, shape), rng.uniform(0.5, 4, 3), [1, 2])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_metrics_match_monai_and_medpy_on_real_anisotropic_labels():
    image = nib.load(shared_data("btcv/labelsTs/case0038.nii.gz"))
    truth = voxels(image)[20:236, 40:220, 35:].astype(np.uint8)
    mask = ndimage.rotate(np.roll(truth, 1, axis=2), 3, reshape=False, order=0)
    assert_matches_monai_and_medpy(mask, truth, image.header.get_zooms(), range(1, 14))


def test_a_box_moved_by_two_thick_slices_is_10_mm_away():
    truth = np.zeros((20, 20, 20), np.uint8)
    truth[5:15, 5:15, 4:12] = 1
    row = score(np.roll(truth, 2, axis=2), truth, (0.5, 0.5, 5))[1]
    assert (row["hd_mm"], row["hd95_mm"], row["dice"], row["iou"], row["truth_ml"]) == pytest.approx(
        (10, 10, 0.75, 0.6, 1)
    )


def test_distances_follow_a_tilted_grid():
    mask, truth = np.zeros((2, 9, 9, 9), np.uint8)
    mask[0, 0, 0] = truth[0, 3, 1] = 1
    sheared = np.array([[1, 0, 0], [0, 1, 1], [0, 0, 3.0]])
    assert score_labels(mask, truth, Geometry(mask.shape, sheared), 1)[1]["hd_mm"] == pytest.approx(5)


def test_a_false_and_a_missed_organ_score_zero_with_the_diagonal_as_their_distance():
    mask, truth = np.zeros((2, 3, 4, 6), np.uint8)
    mask[0, 0, 0], truth[1, 1, 1] = 1, 2
    rows = score(mask, truth, (1, 1, 2))
    assert [row["status"] for row in rows.values()] == ["false positive", "missed"]
    for row in rows.values():
        assert row["dice"] == row["precision"] == row["surface_dice"] == 0 and row["hd95_mm"] == row["assd_mm"] == 13
    assert rows[1]["volume_error_ml"] == pytest.approx(0.002) == -rows[2]["volume_error_ml"]


@pytest.mark.parametrize("seed", range(5))
def test_lesions_are_scipys_connected_pieces(seed):
    rng = np.random.default_rng(seed)
    mask, truth = (rng.random((2, 14, 15, 9)) < 0.1).astype(np.uint8)
    (found, masks), (true, truths) = (ndimage.label(x, np.ones((3, 3, 3))) for x in (mask, truth))
    hit, right = (len(set(pieces[(mask & truth) > 0])) for pieces in (true, found))
    row = score(mask, truth, (1, 1, 1))[1]
    assert (row["lesions_found"], row["lesions_missed"], row["lesions_false"]) == (hit, truths - hit, masks - right)


def test_intervals_are_scipys_bootstrap_and_count_patients_not_cases():
    scores, names = np.random.default_rng(0).beta(8, 2, (40, 1)), [f"p{i}" for i in range(40)]
    expected = stats.bootstrap((scores[:, 0],), np.mean, method="percentile", rng=0).confidence_interval
    found = Patients(names, 0).interval(scores)
    assert found == pytest.approx((scores.mean(), *expected), abs=0.004)
    assert Patients(names * 5, 0).interval(np.tile(scores, (5, 1))) == pytest.approx(found)
    assert Patients(names, 0).interval(scores) == found != Patients(names, 1).interval(scores)


def test_means_go_over_cases_then_labels_and_one_patient_has_no_interval():
    mean, low, _ = Patients(["a", "a"], 0).interval(np.array([[1, 0.2, np.nan], [0, np.nan, np.nan]]))
    assert mean == pytest.approx(0.35) and math.isnan(low)


@pytest.mark.parametrize(("count", "tolerance"), [(7, 1e-9), (30, 0.03)])
def test_the_paired_test_is_scipys_permutation_test(count, tolerance):
    rng = np.random.default_rng(1)
    a = rng.random((count, 1))
    b, patients = a + rng.normal(0.01, 0.03, a.shape), Patients(list(map(str, range(count))), 0)
    expected = stats.permutation_test(((a - b)[:, 0],), np.mean, permutation_type="samples", rng=0).pvalue
    assert patients.p_value(a, b) == pytest.approx(expected, abs=tolerance)
    gap, low, high = patients.interval(a, b)
    assert gap == pytest.approx((a - b).mean()) and high - low < 0.06  # unpaired, it would be far wider
