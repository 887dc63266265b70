import json
import shutil
import time

import nibabel as nib
import numpy as np
import pytest
import torch

from monai_dilated import segment, train
from monai_dilated.data.phantoms import phantom
from monai_dilated.demo import SMALL_RECIPE
from tests.helpers import RECIPE, dice, refused, save, voxels, with_voxels


@pytest.fixture
def data(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "data")


@pytest.fixture
def run(data, tmp_path):
    return lambda name="run", **options: train(data, tmp_path / name, **SMALL_RECIPE | {"epochs": 1} | options)


def weights(folder):
    return torch.load(folder / "models/model.pt", weights_only=True)


def plan(folder):
    return json.loads((folder / "models/plan.json").read_text())


def change_labels(data, change, pattern="*"):
    for path in (data / "labelsTr").glob(pattern):
        image = nib.load(path)
        save(with_voxels(image, change(voxels(image))), path)


def test_the_plan_describes_the_data(model):
    found = plan(model)
    assert (
        found["format_version"] == 1 and found["spacing_mm"] == [4.5, 4.571, 6.0] and found["intensity"]["hounsfield"]
    )
    assert [label["name"] for label in found["labels"]] == [
        "background",
        "liver",
        "spleen",
        "right kidney",
        "left kidney",
    ]
    low, high = found["labels"][1]["volume_ml"]
    assert low < 4 / 3 * np.pi * 50 * 45 * 38 / 1000 < high


def test_the_same_seed_gives_the_same_weights_whatever_the_labels_axis_order_and_the_test_cases(run, data):
    state = torch.get_rng_state()
    first = weights(run("first", device="cpu"))
    assert torch.equal(state, torch.get_rng_state())
    change_labels(data, lambda ids: ids * np.float32(0.999))
    for path in (data / "labelsTr").iterdir():
        save(nib.load(path).as_reoriented([[1, -1], [2, 1], [0, -1]]), path)
    next((data / "imagesTs").iterdir()).write_bytes(b"never read")
    torch.testing.assert_close(weights(run("second", device="cpu")), first, atol=0, rtol=0)
    assert not torch.equal(weights(run("third", seed=1))["head.expand"], first["head.expand"])


def test_minutes_bound_a_run_and_finish_its_schedule(run, model):
    started = time.monotonic()
    folder = run(epochs=None, minutes=0.1)
    assert 3 < time.monotonic() - started < 30 and "stopped" not in (folder / "docs/README.md").read_text()


def test_label_ids_with_gaps_are_kept(run, data, scan):
    (data / "dataset.json").unlink()
    ids = np.array([0, 1, 2, 7, 300], np.uint16)
    change_labels(data, lambda labels: ids[labels])
    assert min(dice(voxels(segment(scan, run(epochs=25))), ids[voxels(phantom(100)[1])], ids[1:])) > 0.8


NETWORKS = {
    "3D, on a scan thinner than the patch": {
        "roi_size": [32, 32, 32],
        "context_slices": 0,
        "batch_size": 2,
        "network_def#conv_features": 4,
        "network_def#deep_supervision": True,
    },
    "MONAI's UNet": {"network_def": {"_target_": "UNet", "channels": [8, 16], "strides": [2]}, "pretrained": True},
    "STCUNet": {"network_def": {"_target_": "STCUNet", "features": [4, 8, 8, 8], "transformer_depth": 1}},
    "MONAI's loss": {"loss": {"_target_": "DiceCELoss", "to_onehot_y": True, "softmax": True}},
    "mirrored": {"flip_axes": [0, 1]},
}


@pytest.mark.parametrize("name", NETWORKS)
def test_other_networks_and_parts_train_and_segment(run, scan, name):
    assert segment(scan, run(**NETWORKS[name]), mirror=name == "mirrored").shape == scan.shape


def test_the_papers_protocol(run, data, scan):
    (data / "dataset.json").unlink()
    folder = run(overlay="paper", keep_labels=[1, 3])
    config = json.loads((folder / "configs/train.json").read_text())
    assert config["optimizer"]["_target_"] == "torch.optim.Adam" and config["network_def"]["in_channels"] == 1
    assert plan(folder)["intensity"]["clip"] == [-125, 275] and set(np.unique(voxels(segment(scan, folder)))) <= {
        0,
        1,
        3,
    }


def test_scans_of_two_channels_that_are_not_ct(run, data, tmp_path):
    (data / "dataset.json").write_text('{"channel_names": {"0": "T1", "1": "T2"}}')
    for path in [*(data / "imagesTr").iterdir(), *(data / "imagesTs").iterdir()]:
        image = nib.load(path)
        for channel, values in enumerate([voxels(image) + 1100, 700 - voxels(image)]):
            save(with_voxels(image, values), path.with_name(path.name.replace(".nii", f"_000{channel}.nii")))
        path.unlink()
    folder = run(epochs=30)
    (path,) = segment(data / "imagesTs", folder, tmp_path / "out")
    assert plan(folder)["channels"] == 2 and dice(voxels(path), voxels(data / "labelsTs" / path.name), [1])[0] > 0.8


def test_label_names_stay_text(run, data, tmp_path):
    names = ["$import nothing", "%liver", "=1+1", '@a, "b" <i>肝臓|']
    content = json.dumps({"Labels": dict(zip(names, range(1, 5)))}, ensure_ascii=False)
    (data / "dataset.json").write_text(content, encoding="utf-8-sig")
    folder = run()
    from monai.bundle import ConfigWorkflow

    paths = {"dataset_dir": str(data / "imagesTs"), "output_dir": str(tmp_path / "out")}
    workflow = ConfigWorkflow(str(folder / "configs/inference.json"), workflow_type="inference", **paths)
    workflow.initialize()
    workflow.run()
    text = (tmp_path / "out/volumes.csv").read_text(encoding="utf-8")
    assert ",$import nothing," in text and ",'=1+1," in text and '"\'@a, ""b"" <i>肝臓|"' in text
    assert r"\<i\>肝臓\|" in (folder / "docs/README.md").read_text(encoding="utf-8")


def shift(data):
    image = nib.load(data / "labelsTr/phantom1.nii.gz")
    save(
        nib.Nifti1Image(voxels(image), np.diag([-1, 1, 1, 1]) @ image.affine + np.eye(4, k=3) * 9),
        data / "labelsTr/phantom1.nii.gz",
    )


BAD_DATA = {
    "data: no such folder": shutil.rmtree,
    "no labelsTr folder": lambda data: shutil.rmtree(data / "labelsTr"),
    "imagesTr/phantom1.nii.gz: has no label": lambda data: (data / "labelsTr/phantom1.nii.gz").unlink(),
    "labelsTr/phantom1.nii.gz: has no scan": lambda data: (data / "imagesTr/phantom1.nii.gz").unlink(),
    "imagesTr/phantom1.nii.gz: is damaged": lambda data: (data / "imagesTr/phantom1.nii.gz").write_text("text"),
    "phantom1.nii.gz: is 64x56x20 but .* is 64x56x24": lambda data: change_labels(data, lambda x: x[..., :20], "*1*"),
    "phantom1.nii.gz: lies up to 2.0 voxels away": shift,
    "phantom1.nii.gz: holds the id 255": lambda data: change_labels(data, lambda x: x - np.uint8(1), "*1*"),
    "phantom1.nii.gz: holds the id -1": lambda data: change_labels(data, lambda x: x.astype(np.int16) - 1, "*1*"),
    "phantom1.nii.gz: holds fractions": lambda data: change_labels(data, lambda x: x / 2, "*1*"),
    "all labels are empty": lambda data: change_labels(data, np.zeros_like),
    "phantom1.nii.gz: is not in Hounsfield": lambda data: save(phantom(1)[1], data / "imagesTr/phantom1.nii.gz"),
    "dataset.json: is not valid JSON": lambda data: (data / "dataset.json").write_text("{"),
    "two labels have the id 1": lambda data: (data / "dataset.json").write_text('{"labels": {"a": 1, "b": 1}}'),
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data_is_named_before_anything_is_written(run, data, tmp_path, message):
    BAD_DATA[message](data)
    with refused(message):
        run()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 1}, "--epoch is not an option. Did you mean --epochs"),
        ({"epochs": 0}, "--epochs must be a whole number of at least 1"),
        ({"minutes": "1,5"}, "--minutes must be a number"),
        ({"roi_size": 64}, "--roi_size must be two or three lengths"),
        ({"flip_axes": [2]}, "flip_axes must be a list of axes below 2"),
        ({"precision": "half"}, "precision must be one of"),
        ({"device": "gpu"}, "--device gpu cannot be used"),
        ({"network_def#kernel_size": 4}, "kernel_size must be odd"),
        ({"network_def#kernel": 3}, "unexpected keyword argument 'kernel'"),
        ({"network#def#depths": 3}, "no such entry"),
        ({"pretrained": "gone.safetensors"}, "gone.safetensors: no such file"),
        ({"learning_rate": 1e30}, "The loss stopped being a number"),
    ],
)
def test_a_bad_option_is_named_and_leaves_no_model(run, tmp_path, options, message):
    with refused(message):
        run(**options)
    assert not (tmp_path / "run/models/model.pt").exists()


def test_training_replaces_nothing(run, data, model, tmp_path):
    with refused("already holds a trained model"):
        train(data, model)
    with refused("lies in the bundle that training starts from"):
        train(data, RECIPE / "run")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/LICENSE").write_text("mine")
    with refused("already holds LICENSE"):
        run()


def test_a_trained_bundle_is_a_recipe_too(data, model, tmp_path):
    change_labels(data, lambda ids: ids.clip(0, 2))
    (data / "dataset.json").unlink()
    assert weights(train(data, tmp_path / "again", bundle=model, epochs=1))["head.proj.bias"].shape == (3,)


def test_labels_can_be_named_merged_and_ignored(run, data, scan, tmp_path):
    from monai_dilated import evaluate

    # The lower part of each scan is not annotated. Taken for background, it would hide the kidneys.
    change_labels(data, lambda ids: np.where(np.arange(24) < 12, np.uint8(9), ids), "*[0-2].nii.gz")
    names = {"liver": 1, "spleen": 2, "R": 3, "L": 4, "ignore": 9}
    folder = run(epochs=25, labels=names, merge_labels={"kidneys": [4, 3]}, val_fraction=0)
    truth = voxels(phantom(100)[1])
    assert min(dice(voxels(segment(scan, folder)), truth.clip(0, 3), [1, 2, 3])) > 0.8
    segment(data / "imagesTr", folder, tmp_path / "masks")
    summary = evaluate(tmp_path / "masks", data / "labelsTr", tmp_path / "results", model=folder)["summary"]
    assert [row["name"] for row in summary[:-1]] == ["liver", "spleen", "kidneys"] and summary[0]["dice"] > 0.9


def test_ignored_voxels_get_no_gradient():
    from types import SimpleNamespace

    from monai_dilated.components import BalancedDiceCELoss, PatchTrainer

    logits, label = torch.randn(1, 3, 2, 2, requires_grad=True), torch.tensor([0, 3, 1, 2]).view(1, 1, 2, 2)
    PatchTrainer._loss(
        SimpleNamespace(ignores=True, loss_function=BalancedDiceCELoss([1, 1, 1])), logits, label
    ).backward()
    assert (logits.grad.abs().sum(1) > 0).flatten().tolist() == [True, False, True, True]


def test_fine_tuning_keeps_all_that_still_applies(data, model, scan, tmp_path):
    change_labels(data, lambda ids: np.array([0, 7, 0, 2, 2], np.uint8)[ids])
    folder = train(
        data, tmp_path / "tuned", finetune=model, labels={"kidney": 2, "Liver": 7}, epochs=1, learning_rate=0
    )
    old, new = weights(model), weights(folder)
    assert all(torch.equal(new[name], value) for name, value in old.items() if not name.startswith("head.proj"))
    assert torch.equal(new["head.proj.weight"][[0, 2]], old["head.proj.weight"][[0, 1]])
    assert plan(folder)["intensity"] == plan(model)["intensity"]
    assert (voxels(segment(scan, folder))[voxels(phantom(100)[1]) == 1] == 7).mean() > 0.9


def test_all_folds_leave_pooled_scores_and_an_ensemble(run, scan, tmp_path):
    folder = run(fold="all", folds=2, epochs=3)
    held_out = [json.loads((folder / f"fold_{i}/training/split.json").read_text())["validation"] for i in range(2)]
    assert sorted(held_out[0] + held_out[1]) == [f"phantom{i}" for i in range(5)]
    assert len((folder / "training/validation/cases.csv").read_text().splitlines()) == 1 + 5 * 4
    folder = shutil.move(folder, tmp_path / "moved")
    both = voxels(segment(scan, folder / "fold_0", ensemble=[folder / "fold_1"]))
    assert np.array_equal(voxels(segment(scan, folder)), both)
    assert not np.array_equal(voxels(segment(scan, folder / "fold_0")), both)
    torch.testing.assert_close(
        weights(run("one", fold=1, folds=2, epochs=3)), weights(folder / "fold_1"), atol=0, rtol=0
    )


def test_the_cache_is_reused_and_never_stale(run, data, tmp_path):
    def built(name, **options):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/image.npy")}
        run(name, cache_dir=tmp_path / "cache", val_fraction=0, **{"clip": [-100, 300]} | options)
        return sum(before.get(path) != path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/image.npy"))

    assert built("a") == 5
    next(tmp_path.glob("cache/*/facts.npz")).unlink()  # as after a kill
    assert built("b", seed=3) == 1
    change_labels(data, lambda ids: np.where(ids == 3, 4, ids).astype(np.uint8), "*1*")
    assert built("c") == 1 and built("d", clip=[-90, 300]) == built("e", keep_labels=[1]) == 5


def test_crops_hold_each_label_as_often_as_asked(run, tmp_path):
    from monai_dilated.components import PatchSampler
    from monai_dilated.data.cache import CachedCase

    run(cache_dir=tmp_path / "cache")
    facts = [(path.parent, np.load(path)) for path in tmp_path.glob("cache/*/facts.npz")]
    cases = [CachedCase(folder, tuple(f["shape"]), float(f["fill"]), f["counts"]) for folder, f in facts]
    for roi_size in [(2, 2), (2, 2, 2)]:
        sure, blind = (PatchSampler(cases, roi_size, 0, 200, share).batch(0)["label"].flatten(1) for share in (1, 0))
        assert (sure.amax(1) > 0).all() and (blind.amax(1) > 0).float().mean() < 0.3
        assert sure.amax(1).bincount()[1:].min() > 30


def test_the_curve_reaches_tensorboard(run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator", reason="no TensorBoard")
    folder = run(tensorboard=True)
    assert [
        event.step for event in events.EventAccumulator(str(folder / "training/tensorboard")).Reload().Scalars("loss")
    ] == [1, 6, 12]


def test_half_weights_are_half_the_size_and_segment(run, scan):
    full, half = run("full"), run("half", half_weights=True)
    torch.testing.assert_close({name: value.half() for name, value in weights(full).items()}, weights(half))
    assert np.mean(voxels(segment(scan, half)) == voxels(segment(scan, full))) > 0.98
