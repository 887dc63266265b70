"""`python -m monai.bundle run` and `monai-dilated`, as typed."""

import json
import shutil

import numpy as np
import pytest

from monai_dilated.cli import main
from monai_dilated.demo import SMALL_RECIPE
from tests.helpers import RECIPE, ROOT, python, save, voxels

SMALL = [word for key, value in SMALL_RECIPE.items() for word in (f"--{key}", json.dumps(value))]


def run(config, *arguments, **options):
    return python("-m", "monai.bundle", "run", "--config_file", config, *arguments, **options)


def test_train_then_segment_from_another_folder_with_odd_names(dataset, scan, tmp_path):
    shutil.copytree(dataset, tmp_path / "run#1")
    run(
        RECIPE / "configs/train.json",
        "--dataset_dir",
        "run#1",
        "--output_dir=1.10",
        "--epochs",
        1,
        *SMALL,
        cwd=tmp_path,
    )
    save(scan, tmp_path / "$x/@x.nii")
    run("1.10/configs/inference.json", "--dataset_dir", "$x", "--output_dir", "a,b", "--preview", "false", cwd=tmp_path)
    assert [path.name for path in (tmp_path / "a,b").glob("@*")] == ["@x.nii.gz"]


def test_a_list_of_scans_through_monai_gives_the_python_mask(model, scan, mask, tmp_path):
    paths = [str(save(scan, tmp_path / name)) for name in ("a.nii", "b.nii")]
    run(model / "configs/inference.json", "--dataset_dir", paths, "--output_dir", "2024", cwd=tmp_path)
    assert all(np.array_equal(voxels(tmp_path / f"2024/{name}.nii.gz"), mask) for name in "ab")


def test_help_prints_the_options_and_runs_nothing(dataset, tmp_path):
    result = run(RECIPE / "configs/train.json", "--dataset_dir", dataset, "--output_dir", tmp_path / "run", "--help")
    assert "--minutes" in result.stdout and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("config", "arguments", "cause"),
    [
        ("train", ["--network_def#kernel_size", "4"], "kernel_size must be odd"),
        ("inference", [], "model.pt: is missing, so this bundle has no trained weights"),
    ],
)
def test_bad_input_ends_with_one_line(dataset, tmp_path, config, arguments, cause):
    folders = ["--dataset_dir", dataset, "--output_dir", tmp_path / "out"]
    result = run(RECIPE / f"configs/{config}.json", *folders, *arguments, check=False)
    last = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and last.startswith("error: ") and cause in last and "Traceback" not in result.stderr


def test_the_command_maps_its_arguments_to_the_config(dataset, tmp_path):
    main(["train", str(dataset), "-o", str(tmp_path / "run"), "--epochs=1", "--val-fraction", "0", *SMALL])
    config = json.loads((tmp_path / "run/configs/train.json").read_text())
    assert (config["epochs"], config["val_fraction"], config["pretrained"]) == (1, 0, False)
    main(
        [
            "segment",
            "--preview",
            str(dataset / "imagesTs"),
            "--model",
            str(tmp_path / "run"),
            "-o",
            str(tmp_path / "out"),
        ]
    )
    assert (tmp_path / "out/phantom5.preview.png").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("segment gone --model MODEL -o out", "gone: no such file or folder"),
        ("segment . --model gone -o out", "gone: is not a bundle"),
        ("segment . --model MODEL -o out --previews", "Did you mean --preview"),
        ("segment . --model MODEL -o out --check_values maybe", "--check_values must be true or false"),
        ("train . -o out --bundle synapse", "dilated_unet_isic, dilated_unet_synapse"),
    ],
)
def test_the_command_names_bad_input(model, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{cause}[^\n]*$"):
        main([word.replace("MODEL", str(model)) for word in arguments.split()])


def test_from_the_wheel_the_demo_runs_and_monais_tools_agree_with_it(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, source)  # an sdist, and a wheel from that
    python("-m", "pip", "install", "--no-deps", "--target", site, next(tmp_path.glob("*.whl")))
    shutil.rmtree(source)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}}
    where = "import monai_dilated.bundles as b; print(b.__file__)"
    assert python("-c", where, **options).stdout.startswith(str(site))
    shipped = [path.relative_to(ROOT) for path in (ROOT / "bundles").glob("*/**/*") if path.is_file()]
    assert all((site / "monai_dilated" / path).is_file() for path in [*shipped, "py.typed"] if "cache" not in str(path))
    printed = python(site / "bin/monai-dilated", "demo", "-o", "demo", **options).stdout
    assert float(printed.split("Mean Dice on an unseen phantom:")[1].split()[0]) > 0.85

    script = f"""
import sys, monai_dilated, monai.bundle, nibabel, numpy, torch
from pathlib import Path
sys.path.append({str(ROOT)!r})
from tests.bundle.test_monai_tools import as_monai_deploy, as_monai_label, voxels
model, path = Path("demo/model"), "demo/data/imagesTs/phantom8.nii.gz"
network = monai.bundle.load("model", bundle_dir="demo", device="cpu")
torch.testing.assert_close(dict(network.state_dict()), torch.load(model / "models/model.pt"))
masks = as_monai_label(model, path)[0], as_monai_deploy(model, voxels(path), nibabel.load(path).affine)
print([numpy.array_equal(mask, voxels("demo/masks/phantom8.nii.gz")) for mask in masks])
"""
    assert python("-c", script, **options).stdout.splitlines()[-1] == "[True, True]"
