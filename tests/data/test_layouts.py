"""Each way to lay out a data set gives the same cases."""

import json
import shutil
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest

from monai_dilated import InputError, check
from monai_dilated.cli import main
from monai_dilated.data.audit import audit
from monai_dilated.data.description import Description, read_description
from monai_dilated.data.lists import list_cases
from monai_dilated.data.patients import read_patients
from monai_dilated.data.phantoms import phantom
from monai_dilated.data.planning import Choices, derive_patch, derive_plan
from monai_dilated.data.splits import split_cases
from monai_dilated.demo import SMALL_RECIPE
from monai_dilated.shards import Shard
from tests.helpers import refused, save, voxels, with_voxels

LAYOUTS = {
    "Decathlon": ("imagesTr/liver_{}.nii.gz", "labelsTr/liver_{}.nii.gz"),
    "nnU-Net": ("imagesTr/L_00{}_0000.nii.gz", "labelsTr/L_00{}.nii.gz"),
    "numbered from 0000": ("imagesTr/case_000{}.nii.gz", "labelsTr/case_000{}.nii.gz"),
    "BTCV": ("Training/img/img000{}.nii.gz", "Training/label/label000{}.nii.gz"),
    "BTCV in the Decathlon's folders": ("imagesTr/img000{}.nii.gz", "labelsTr/label000{}.nii.gz"),
    "KiTS": ("case_{}/imaging.nii.gz", "case_{}/segmentation.nii.gz"),
    "a folder per case": ("P{}/portal venous.nii", "P{}/Segmentation-label.nii.gz"),
    "images beside labels": ("Images/{}.nii", "Masks/{}_mask.nii.gz"),
    "one folder": ("volume-{}.nii", "segmentation-{}.nii"),
}


def write(folder, patterns, count=4):
    for i in range(count):
        for pattern, image in zip(patterns, phantom(i, (32, 28, 12))):
            save(image, folder / pattern.format(i))


def summaries(path):
    return audit(list_cases(path), Description(), None, Shard())


def split_names(path, fraction=0.25, fold=None, folds=2, seed=0):
    return [[case.name for case in side] for side in split_cases(summaries(path), fraction, fold, folds, seed)]


@pytest.fixture
def data(tmp_path):
    write(tmp_path, ("images/c{}.nii.gz", "labels/c{}.nii.gz"), count=6)
    return tmp_path


def listed(data, *rows, header="image,label,patient,split"):
    lines = [header, *(f"images/c{i}.nii.gz,labels/c{i}.nii.gz,{rest}" for i, rest in enumerate(rows))]
    (data / "cases.csv").write_text("\n".join(lines))
    return data / "cases.csv"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scans_are_paired_with_their_own_labels(tmp_path, layout):
    write(tmp_path, LAYOUTS[layout])
    listing = list_cases(tmp_path)
    found = [(case.image.files, case.label.files) for case in listing.cases]
    assert found == [tuple((tmp_path / pattern.format(i),) for pattern in LAYOUTS[layout]) for i in range(4)]
    assert not listing.problems
    (tmp_path / LAYOUTS[layout][1].format(1)).unlink()
    assert [problem.split(":")[0] for problem in list_cases(tmp_path).problems] == [str(found[1][0][0])]


def test_folders_for_training_and_validation_are_a_given_split(tmp_path):
    write(tmp_path, ("train/images/{}.nii", "train/labels/{}.nii"), count=3)
    for kind, image in zip(("images", "labels"), phantom(9)):
        save(image, tmp_path / f"val/{kind}/0.nii")
    assert split_names(tmp_path) == [["0", "1", "2"], ["val/0"]]


@pytest.mark.parametrize("name", ["list.json", "dataset.json"])
def test_a_monai_datalist_and_its_split(data, name):
    pairs = [{"image": f"./images/c{i}.nii.gz", "Label": f"labels\\c{i}.nii.gz"} for i in range(4)]
    content = {"labels": {"1": "liver"}, "Training": pairs[1:], "validation": pairs[:1], "test": ["images/c5.nii.gz"]}
    (data / name).write_text(json.dumps(content), encoding="utf-8-sig")
    path = data if name == "dataset.json" else data / name
    assert split_names(path) == [["c1", "c2", "c3"], ["c0"]]
    assert read_description(list_cases(path).description).label_names == {0: "background", 1: "liver"}
    with refused("names its own validation cases"):
        split_names(path, fold=1)


def test_a_csv_as_people_save_it_reads_as_a_clean_one(data):
    clean = list_cases(listed(data, "a,train", "b,validation", "a,")).cases
    rows = ['Train;" A";images\\c0.nii.gz;labels/c0.nii.gz;x', ";;;;", "", "VAL ;b;images/c1.nii.gz;labels/c1.nii.gz"]
    text = "\r\n".join(
        [
            "Liver study, 2026",
            "",
            "Split;Patient ID;IMAGE_PATH;Label;Notes",
            *rows,
            ";a;images/c2.nii.gz;labels/c2.nii.gz",
        ]
    )
    (data / "cases.csv").write_text(text, encoding="utf-8-sig")
    assert list_cases(data / "cases.csv").cases == clean and [case.split for case in clean] == [
        "train",
        "validation",
        None,
    ]
    (data / "cases.csv").write_text(text, encoding="utf-16")
    with refused("cases.csv: is not UTF-8 text"):
        list_cases(data / "cases.csv")


@pytest.mark.parametrize("seed", range(5))
def test_splits_and_folds_keep_a_patient_and_a_copied_scan_on_one_side(data, seed):
    save(nib.load(data / "images/c2.nii.gz").as_reoriented([[1, -1], [0, 1], [2, 1]]), data / "images/c3.nii.gz")
    path = listed(data, "a", "a", "b", "c", "d", "e")
    folds = [split_names(path, fold=fold, folds=3, seed=seed)[1] for fold in range(3)]
    assert sorted(name for fold in folds for name in fold) == [f"c{i}" for i in range(6)]
    for held_out in (*folds, split_names(path, seed=seed)[1]):
        assert held_out and ("c0" in held_out) == ("c1" in held_out) and ("c2" in held_out) == ("c3" in held_out)
    assert split_names(path, seed=seed) == split_names(path, seed=seed)


def test_given_folds_are_respected(data):
    assert split_names(listed(data, 0, 1, 2, 1, header="image,label,fold"), fold=1) == [["c0", "c2"], ["c1", "c3"]]


@pytest.mark.parametrize("other", ["validation", "test"])
def test_one_patient_in_two_splits_is_refused(data, other):
    with refused(rf"c0.nii.gz \(train\) and .*c1.nii.gz \({other}\) are of one patient"):
        summaries(listed(data, "a,train", f"A,{other}", "b,train"))


def test_check_lists_every_problem_with_its_file(dataset, tmp_path):
    data = shutil.copytree(dataset, tmp_path / "data")
    (data / "labelsTr/phantom0.nii.gz").unlink()
    (data / "imagesTr/phantom1.nii.gz").write_text("text")
    label = nib.load(data / "labelsTr/phantom2.nii.gz")
    save(with_voxels(label, voxels(label) * np.uint8(9)), data / "labelsTr/phantom2.nii.gz")
    scan = nib.load(data / "imagesTr/phantom3.nii.gz")
    save(with_voxels(scan, voxels(scan).astype(np.float32)), data / "imagesTs/renamed.nii")
    with pytest.raises(InputError, match="4 problems") as caught:
        check(data, **SMALL_RECIPE)
    causes = ["has no label", "is damaged", "holds the id 9", "renamed.nii (test) are the same scan"]
    for i, (problem, cause) in enumerate(zip(caught.value.problems, causes, strict=True)):
        assert f"phantom{i}.nii.gz" in problem and cause in problem
    with pytest.raises(SystemExit, match=r"(error: .*\n){4}error: 4 problems"):
        main(["check", str(data)])


def test_check_prints_what_the_data_holds_and_the_plan(dataset, capsys):
    main(["check", str(dataset), "--merge_labels", '{"kidneys": [3, 4]}', "--keep_labels", "[1]"])
    printed = capsys.readouterr().out
    assert "5 cases: 4 to train on, 1 to validate" in printed and "3 kidneys: in 5 case(s)" in printed
    assert "spleen" not in printed and "4.5x4.571x6 mm" in printed and "batches of 6 patches of 64x64" in printed


@pytest.mark.parametrize(("dims", "spacing", "most"), [(2, (1.714, 1.714, 5), 224**2), (3, (0.75, 0.75, 3), 96**3)])
def test_the_plan_for_thick_slices(data, dims, spacing, most):
    like = vars(summaries(data)[0])
    cases = [
        SimpleNamespace(**like | {"spacing_mm": np.array([0.75, 0.75, z]), "extent_mm": np.array([384, 384, 400])})
        for z in (3, 3, 5, 5, 5)
    ]
    assert derive_plan(cases, Description(), Choices(dims)).spacing_mm == spacing
    found = derive_patch(cases, spacing, dims)
    extent = np.multiply(found, spacing[:dims])
    assert 0.7 * most < np.prod(found) <= most and extent.max() < 1.5 * extent.min()


def test_accents_match_in_either_encoding_and_null_is_no_patient(data):
    composed, decomposed = "M\u00fcller", "Mu\u0308ller"
    (data / "images/c0.nii.gz").rename(data / f"images/{composed}.nii.gz")
    people = {decomposed: composed, "c1": decomposed, "c2": None}
    rows = [{"image": f"images/{n}.nii.gz", "label": "labels/c1.nii.gz", "subject_id": p} for n, p in people.items()]
    (data / "list.json").write_text(json.dumps({"training": rows}))
    assert [case.patient for case in list_cases(data / "list.json").cases] == [composed.lower()] * 2 + [None]


@pytest.mark.parametrize(
    ("written", "read"), [("ct.", "CT"), ("CECT", "CT"), ("CT_art", "CT"), ("OCT", "OCT"), ("", None)]
)
def test_the_modality_as_people_write_it(tmp_path, written, read):
    (tmp_path / "dataset.json").write_text(json.dumps({"Modality": {"0": written}}))
    assert read_description(tmp_path / "dataset.json").modality == read


@pytest.mark.parametrize("typed", ["imagesTr/{:03}.nii.gz", "imagesTr\\{:03}.nii.gz", "{:03}.NII.GZ", "{:03}", "{}"])
def test_both_patient_tables_know_a_case_however_it_is_typed(tmp_path, typed):
    write(tmp_path, ("imagesTr/{:03}.nii.gz", "labelsTr/{:03}.nii.gz"), count=3)
    rows = "".join(f"\n{typed.format(i)},{patient}" for i, patient in enumerate("aba"))
    (tmp_path / "cases.csv").write_text("image,patient" + rows)
    (tmp_path / "other.csv").write_text("case,patient\nunscored,z" + rows)
    listing = list_cases(tmp_path)
    assert not listing.problems and [case.patient for case in listing.cases] == list("aba")
    assert read_patients(tmp_path / "other.csv", [case.image for case in listing.cases]) == list("aba")
    (tmp_path / "cases.csv").write_text("image,patient\n7,c\n0,c" + rows)
    first, second = list_cases(tmp_path).problems
    assert "two patients" in first and "'7' is not one of the scans" in second
