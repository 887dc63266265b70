import csv
import errno
import json
import os
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from PIL import Image

from monai_dilated import segment
from monai_dilated.data.phantoms import phantom
from monai_dilated.io.colours import label_colours
from tests.helpers import RECIPE, dice, python, refused, save, voxels, with_voxels


@pytest.fixture
def scans(tmp_path):
    for name, seed in (("a", 100), ("b", 101), ("sub/c", 102)):
        save(phantom(seed)[0], tmp_path / f"scans/{name}.nii.gz")
    return tmp_path / "scans"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def with_weights(model, tmp_path):
    """A copy of the model, with changed weights."""

    def copy(change, name="copy"):
        folder = shutil.copytree(model, tmp_path / name)
        torch.save(change(torch.load(model / "models/model.pt", weights_only=True)), folder / "models/model.pt")
        return folder

    return copy


def favour_liver(amount):
    return lambda state: state | {"head.proj.bias": state["head.proj.bias"] + torch.tensor([0, amount, 0, 0, 0])}


def table(out):
    with (out / "volumes.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def rewritten(scans, model, out, **options):
    before = {path: path.stat().st_mtime_ns for path in out.rglob("?.nii.gz")}
    return [p.name[0] for p in segment(scans, model, out, **options) if before.get(p) != p.stat().st_mtime_ns]


def test_an_unseen_phantom_is_segmented_rightly_in_both_precisions(model, scan, mask):
    assert min(dice(mask, voxels(phantom(100)[1]), range(1, 5))) > 0.9
    narrow, wide = (voxels(segment(scan, model, precision=precision)) for precision in ("bfloat16", "float32"))
    assert min(dice(narrow, wide, range(1, 5))) > 0.98


def test_what_stands_beside_the_masks(scans, model, out, scan, mask):
    assert segment(scans, model, out) == [out / "a.nii.gz", out / "b.nii.gz", out / "sub/c.nii.gz"]
    rows = table(out)
    assert [(row["case"], row["name"]) for row in rows[::4]] == [("a", "liver"), ("b", "liver"), ("sub/c", "liver")]
    for label, row in enumerate(rows[:4], start=1):
        assert float(row["volume_ml"]) == pytest.approx(np.sum(mask == label) * 4.5 * 256 / 56 * 6 / 1000, abs=1e-3)
        assert float(row["mean_intensity"]) == pytest.approx(voxels(scan)[mask == label].mean(), abs=1e-3)
        assert row["flags"] == ""
    rgb = " ".join(map(str, label_colours([3])[3]))
    assert f"3 right_kidney {rgb} 255" in (out / "labels_slicer.ctbl").read_text().splitlines()
    assert f'3 {rgb} 1 1 1 "right kidney"' in (out / "labels_itksnap.txt").read_text().splitlines()
    record = json.loads((out / "run.json").read_text())
    assert record["model"] == rows[0]["model"] and record["versions"]["torch"] == torch.__version__
    assert record["config"]["precision"] == "auto" and record["failed"] == {}


def test_flags_for_review(model, scan, tmp_path):
    from monai_dilated.bundle.model import read_plan
    from monai_dilated.inference.volumes import measure
    from monai_dilated.io.nifti import scan_of_image

    mask = np.zeros(scan.shape, np.uint8)
    mask[5:8, 5:8, 0], mask[10:40, 10:40, 2:20], mask[50, 50, 5], mask[55, 50, 5] = 1, 2, 3, 3
    assert [row["flags"] for row in measure(mask, scan_of_image(scan), read_plan(model).labels, 0)] == [
        "cut off by the edge of the scan",
        "larger than in training",
        "in pieces; smaller than in training",
        "missing",
    ]


def test_a_bad_file_is_named_and_the_others_finish(scans, model, out):
    (scans / "b.nii.gz").write_bytes((scans / "b.nii.gz").read_bytes()[:999])
    with refused("b.nii.gz: is damaged"):
        segment(scans, model, out)
    assert {row["case"] for row in table(out)} == {"a", "sub/c"} and not (out / "b.nii.gz").exists()
    assert list(json.loads((out / "run.json").read_text())["failed"]) == ["b"]


def test_a_rerun_redoes_just_what_changed(scans, model, out, with_weights):
    assert rewritten(scans, model, out) == ["a", "b", "c"]
    assert rewritten(scans, model, out) == [] and len(table(out)) == 12
    (out / "a.nii.gz").unlink()
    save(phantom(7)[0], scans / "b.nii.gz")
    assert rewritten(scans, model, out) == ["a", "b"]
    (out / "sub/c.nii.gz").write_bytes(b"cut short")
    assert rewritten(scans, model, out) == ["c"]
    assert rewritten(scans, model, out, preview=True) == ["a", "b", "c"]
    assert rewritten(scans, model, out, **{"inferer#overlap": 0.5}) == ["a", "b", "c"] and not list(out.glob("*.png"))
    assert rewritten(scans, with_weights(favour_liver(1)), out, **{"inferer#overlap": 0.5}) == ["a", "b", "c"]


def test_a_corrected_mask_is_never_replaced(scans, model, out, scan, mask):
    segment(scans, model, out)
    save(with_voxels(scan, mask // 2), out / "a.nii.gz")
    assert rewritten(scans, model, out) == [] and "edited" in table(out)[0]["flags"]
    with refused("a.nii.gz: was edited"):
        segment(scans, model, out, largest_component=True)
    assert np.array_equal(voxels(out / "a.nii.gz"), mask // 2)


def test_no_input_and_no_foreign_file_is_overwritten(scans, model, out):
    with refused("a.nii.gz: is an input"):
        segment(scans, model, scans)
    save(phantom(1)[1], out / "b.nii.gz")
    with refused("b.nii.gz: exists and is not from an earlier run"):
        segment(scans, model, out)
    assert os.listdir(out) == ["b.nii.gz"]


def test_masks_inside_the_input_folder_are_never_taken_for_scans(scans, model):
    assert [len(segment(scans, model, scans / name)) for name in ("masks", "masks", "other")] == [3, 3, 3]


def test_a_full_disk_leaves_the_old_mask_and_no_litter(scans, model, out, mask, monkeypatch):
    def full(image, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    segment(scans / "a.nii.gz", model, out)
    monkeypatch.setattr(nib.Nifti1Image, "to_stream", full)
    with refused("a.nii.gz: No space left"):
        segment(scans / "a.nii.gz", model, out, largest_component=True)
    assert np.array_equal(voxels(out / "a.nii.gz"), mask) and not list(out.rglob("*.partial"))


def test_probabilities_and_the_preview_agree_with_the_mask(model, out, tmp_path):
    image = phantom(100, (90, 70, 31))[0].as_reoriented([[1, -1], [2, 1], [0, -1]])
    (path,) = segment(save(image, tmp_path / "a.nii"), model, out, probabilities=True, preview=True)
    probabilities = nib.load(out / "a.probabilities.nii.gz")
    assert probabilities.shape == (*image.shape, 5) and np.allclose(probabilities.affine, image.affine)
    assert np.allclose(probabilities.get_fdata().sum(-1), 1, atol=1e-3)
    assert np.mean(probabilities.get_fdata().argmax(-1) != voxels(path)) < 1e-4
    axial = np.asarray(Image.open(out / "a.preview.png"))[:420, :420]
    liver_columns = np.nonzero((axial == label_colours([1])[1]).all(-1))[1]
    assert liver_columns.size and liver_columns.mean() < 210  # the patient's right is on the left


def test_largest_component_drops_a_second_liver(model, scan):
    twice = with_voxels(scan, np.concatenate([voxels(scan), voxels(scan)[..., 5:14]], axis=2))
    assert 1 in voxels(segment(twice, model))[..., 24:]
    assert 1 not in voxels(segment(twice, model, largest_component=True))[..., 24:]


def test_an_ensemble_averages_the_logits(model, scan, mask, with_weights):
    more, less = with_weights(favour_liver(6), "more"), with_weights(favour_liver(-6), "less")
    assert not np.array_equal(voxels(segment(scan, more)), mask)
    both, one = segment(scan, more, ensemble=[less], precision="float32"), segment(scan, model, precision="float32")
    assert np.array_equal(voxels(both), voxels(one))
    with refused("cannot be averaged"):
        segment(scan, model, ensemble=[RECIPE])


@pytest.mark.parametrize(
    "wrap", [lambda s: {"state_dict": s, "epoch": 3}, lambda s: {"model": {f"module.{k}": v for k, v in s.items()}}]
)
def test_nested_checkpoints_load(with_weights, scan, mask, wrap):
    assert np.array_equal(voxels(segment(scan, with_weights(wrap))), mask)


def test_weights_saved_on_a_gpu_load(with_weights, scan, mask, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:7")
        copy = with_weights(dict)
    assert b"cuda:7" in (copy / "models/model.pt").read_bytes()
    assert np.array_equal(voxels(segment(scan, copy)), mask)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s | {"head.proj.bias": torch.zeros(9)}, r"head.proj.bias is \(9,\) in the file and \(5,\) in"),
        (lambda s: dict(list(s.items())[1:]), "is absent in the file"),
        (lambda s: [1, 2], "holds no state dict"),
        (favour_liver(torch.nan), "its weights are broken"),
    ],
)
def test_wrong_weights_are_refused(with_weights, scan, change, cause):
    with refused(cause):
        segment(scan, with_weights(change))


def test_torchrun_shares_out_a_cohort_and_a_bad_file_stops_no_process(scans, model, out, mask):
    (scans / "bad.nii.gz").write_bytes(b"")
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", "--master_port=29731"]
    command = ["-m", "monai.bundle", "run", "--config_file", model / "configs/inference.json"]
    result = python(*launch, *command, "--dataset_dir", scans, "--output_dir", out, check=False)
    assert result.returncode != 0 and "bad.nii.gz: is" in result.stderr and "0/2" in result.stderr
    assert "Wrote 3 mask(s)" in result.stdout and {row["case"] for row in table(out)} == {"a", "b", "sub/c"}
    assert np.mean(voxels(out / "a.nii.gz") != mask) < 1e-4
