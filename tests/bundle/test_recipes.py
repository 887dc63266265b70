"""Every config of every recipe, end to end through MONAI's `run`."""

import csv
import json

import numpy as np
import pytest
from monai import bundle
from PIL import Image

from monai_dilated import check, evaluate, segment, train
from monai_dilated.data.phantoms import phantom
from tests.helpers import BUNDLES, RECIPE, refused, save, voxels, with_voxels, write_pictures

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
RECIPES = sorted(
    path.parents[1] for path in BUNDLES.glob("*/configs/train.json") if not (path.parents[1] / "models").exists()
)
OWN_CONFIGS = ("inference", "evaluate", "metadata")
CONFIGS = [path for recipe in RECIPES for path in sorted(recipe.glob("configs/*")) if path.stem not in OWN_CONFIGS]
NARROW = {"DilatedUNet": {"network_def#feature_size": 16}, "STCUNet": {"network_def#features": [4, 8, 8]}}


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    """Ids 1 and 2, and beside them what the challenge's download holds."""
    folder = tmp_path_factory.mktemp("kits")
    for seed in range(3):
        scan, label = phantom(seed)
        case, ids = folder / f"case_{seed:05}", np.array([0, 0, 2, 1, 1], np.uint8)[voxels(label)]
        save(scan, case / "imaging.nii.gz")
        for name in ("segmentation.nii.gz", "instances/kidney_instance-1_annotation-1.nii.gz"):
            save(with_voxels(label, ids), case / name)
    save(phantom(9)[0], folder / "case_00210/imaging.nii.gz")
    return folder


@pytest.fixture(scope="module")
def isic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isic")
    for split, seeds in {"Training": range(12), "Validation": range(12, 14), "Test": range(14, 16)}.items():
        names = f"ISIC2018_Task1-2_{split}_Input", f"ISIC2018_Task1_{split}_GroundTruth"
        write_pictures(*(folder / name for name in names), seeds, "_segmentation.png")
    return folder


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_each_config_trains_segments_and_evaluates(config, dataset, kits, isic, tmp_path):
    recipe, run, masks, results = config.parents[1], *(tmp_path / name for name in ("run", "masks", "results"))
    data, scans, truth = {
        "stc_unet_kits": (kits, kits, kits),
        "dilated_unet_isic": (isic, isic / "ISIC2018_Task1-2_Test_Input", isic / "ISIC2018_Task1_Test_GroundTruth"),
    }.get(recipe.name, (dataset, dataset / "imagesTs", dataset / "labelsTs"))
    files = list(dict.fromkeys(map(str, (recipe / "configs/train.json", config))))
    values = bundle.ConfigParser.load_config_files(files)
    small = {"epochs": 1, "pretrained": False, **NARROW[values["network_def"]["_target_"]]}
    small |= {"roi_size": [48, 48]} if values.get("roi_size") else {}
    small |= {"keep_labels": [1, 3]} if values.get("keep_labels") else {}

    bundle.run(config_file=files, dataset_dir=str(data), output_dir=str(run), **small)
    bundle.run(config_file=str(run / "configs/inference.json"), dataset_dir=str(scans), output_dir=str(masks))
    for root in (recipe, run):
        folders = {"mask_dir": str(masks), "truth_dir": str(truth), "output_dir": str(results)}
        bundle.run(config_file=str(root / "configs/evaluate.json"), **folders)
        scores = rows(results / "cases.csv")
        assert scores and all(
            0 <= float(row["dice"]) <= 1 and row["status"] != "no mask" for row in scores if row["dice"]
        )

    network = json.loads((run / "configs/inference.json").read_text())["network_def"]
    assert network["spatial_dims"] == (3 if "3d" in (recipe.name[-2:], config.stem) else 2)
    for kind in ("train", "inference"):
        assert (
            bundle.create_workflow(config_file=str(run / f"configs/{kind}.json"), workflow_type=kind).check_properties()
            == []
        )
        bundle.verify_net_in_out("network_def", str(run / "configs/metadata.json"), str(run / f"configs/{kind}.json"))
    if recipe.name == "stc_unet_kits":
        assert {row["name"] for row in scores} == {"kidney", "tumour", "kidney with tumour"}
        assert len({row["case"] for row in scores}) == 3 and len(list(masks.rglob("*.nii.gz"))) == 4


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.name)
def test_a_recipes_inference_config_never_runs_another_bundles_weights(recipe, model, dataset, tmp_path):
    folders = {"dataset_dir": str(dataset / "imagesTs"), "output_dir": str(tmp_path)}
    with pytest.raises(SystemExit, match="is not the config of the weights"):
        bundle.run(config_file=str(recipe / "configs/inference.json"), bundle_root=str(model), **folders)


def test_pictures_are_learned_and_come_back_at_their_own_size(isic, tmp_path):
    small = {"pretrained": False, "roi_size": [48, 48], "network_def#feature_size": 32, "network_def#depths": [2, 2]}
    run = train(isic, tmp_path / "run", "dilated_unet_isic", epochs=50, learning_rate=0.003, **small)
    scans = isic / "ISIC2018_Task1-2_Test_Input"
    for path in segment(scans, run, tmp_path / "masks"):
        assert Image.open(path).size == Image.open(scans / f"{path.stem}.jpg").size
    summary = evaluate(tmp_path / "masks", isic / "ISIC2018_Task1_Test_GroundTruth", tmp_path / "results")["summary"]
    assert summary[-1]["dice"] > 0.85
    grey = np.asarray(Image.open(scans / "ISIC_0000014.jpg").convert("L"))
    for name, pixels in {"8.png": grey, "16.png": grey.astype(np.uint16) * 257}.items():
        Image.fromarray(pixels).save(tmp_path / name)
    assert np.array_equal(*(voxels(segment(tmp_path / name, run)) for name in ("8.png", "16.png")))
    assert len(json.loads((run / "training/split.json").read_text())["validation"]) == 2


def test_isic_2017s_folders_and_superpixels(tmp_path):
    scans, labels = tmp_path / "ISIC-2017_Training_Data", tmp_path / "ISIC-2017_Training_Part1_GroundTruth"
    write_pictures(scans, labels, range(3), "_segmentation.png")
    write_pictures(tmp_path / "other", tmp_path / "ISIC-2017_Training_Part2_GroundTruth", range(3))
    Image.new("RGB", (9, 9)).save(scans / "ISIC_0000000_superpixels.png")
    assert check(tmp_path, "dilated_unet_isic").pictures


def test_the_kidney_recipe_picks_kidneys_by_name(dataset):
    assert [label.name for label in check(dataset, "stc_unet_kits").labels[1:]] == ["right kidney", "left kidney"]
    assert len(check(dataset, "stc_unet_kits", organ=None).labels) == 5
    assert len(check(dataset, "stc_unet_kits", labels={1: "a", 2: "b", 3: "c", 4: "d"}).labels) == 5


def test_a_missing_kits_label_is_named(kits, tmp_path):
    for name in ("case_00000/imaging", "case_00000/segmentation", "case_00001/imaging"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.nii.gz").write_bytes((kits / f"{name}.nii.gz").read_bytes())
    with refused("case_00001/imaging.nii.gz: has no label"):
        check(tmp_path, "stc_unet_kits")


@pytest.mark.parametrize("separator", ",;")
def test_a_table_in_the_folder_keeps_a_patient_out_of_two_splits(tmp_path, separator):
    write_pictures(tmp_path / "imagesTr", tmp_path / "labelsTr", range(3))
    write_pictures(tmp_path / "imagesTs", tmp_path / "labelsTs", [3])
    table = "Image,Patient\nimagesTr/ISIC_0000001.jpg,p\nimagesTs/ISIC_0000003.jpg,P\n"
    (tmp_path / "cases.csv").write_text(table.replace(",", separator))
    with refused("are of one patient"):
        check(tmp_path, RECIPE)
    (tmp_path / "cases.csv").write_text("image,patient\nISIC_0000001,p\nISIC_0000003.jpg,p\n")
    with refused("are of one patient"):
        check(tmp_path, RECIPE)
    (tmp_path / "cases.csv").write_text("image,patient\nISIC_1,p\n")
    with refused("'ISIC_1' is not one of the scans"):
        check(tmp_path, RECIPE)
