import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from monai_dilated import evaluate, segment
from monai_dilated.cli import main
from monai_dilated.data.pairing import case_key
from monai_dilated.data.phantoms import phantom
from tests.helpers import dice, python, refused, save, voxels, with_voxels

CASE, LABEL = "=1+1,<b>x & 患者", '</td><script>document.title="run"</script>, "печень"'


@pytest.fixture
def study(tmp_path):
    """Three cases: `a` is perfect, `b` has no spleen and a false id 8, and the third is moved by a voxel."""
    changes = {"a": lambda x: x, "b": lambda x: np.where(x == 2, 8, x), CASE: lambda x: np.roll(x, 1, 0)}
    for seed, (name, change) in enumerate(changes.items()):
        scan, truth = phantom(seed)
        save(scan, tmp_path / f"imagesTs/{name}_0000.nii.gz")
        save(truth, tmp_path / f"labelsTs/{name}.nii.gz")
        mask = with_voxels(truth, change(voxels(truth)).astype(np.float32)).as_reoriented([[1, -1], [0, 1], [2, 1]])
        save(mask, tmp_path / f"masks/{name}/{name}_seg.nii.gz")  # as MONAI's SaveImaged leaves them
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"1": LABEL, "2": "spleen", "5": "nowhere"}}))
    return tmp_path


@pytest.fixture
def run(study):
    return lambda **options: evaluate(study / "masks", study / "labelsTs", study / "results", **options)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_tables_follow_the_rules(run, study):
    summary = {row["label"]: row for row in run(regions={"kidneys": [3, 4]})["summary"]}
    cases = {(row["case"], row["label"]): row for row in rows(study / "results/cases.csv")}
    assert len(cases) == 3 * 7 and cases["a", "1"]["dice"] == "1.0" and cases["a", "1"]["name"] == LABEL
    statuses = [(cases["b", label]["status"], cases["b", label]["dice"]) for label in ("2", "8", "5")]
    assert statuses == [("missed", "0.0"), ("false positive", "0.0"), ("both empty", "")]
    truth = voxels(phantom(2)[1])
    spleen, kidneys = dice(np.roll(truth, 1, 0), truth, [2])[0], dice(np.roll(truth, 1, 0) > 2, truth > 2, [True])[0]
    assert (
        float(cases["'" + CASE, "3+4"]["dice"]) == pytest.approx(kidneys) and cases["'" + CASE, "2"]["hd_mm"] == "4.5"
    )
    assert summary[2]["dice"] == pytest.approx((1 + 0 + spleen) / 3) and summary[2]["missed"] == 1
    assert (summary[8]["scored"], summary[8]["both_empty"], summary[8]["false_positive"]) == (1, 2, 1)
    assert summary["all"]["dice"] == pytest.approx(np.mean([summary[i]["dice"] for i in (1, 2, 3, 4, 8)]))


def test_a_missing_mask_is_a_failure_and_not_one_case_fewer(run, study):
    shutil.rmtree(study / "masks/a")
    tables = run()
    assert (tables["cases"][6]["case"], tables["cases"][6]["status"], tables["cases"][6]["dice"]) == ("a", "no mask", 0)
    assert tables["summary"][0]["scored"] == 3 and tables["summary"][0]["dice"] < 2 / 3


def test_the_papers_protocols_stand_beside_the_honest_figures(run, study):
    tables = run(protocol="synapse")
    found = {row["name"]: row for row in tables["protocol"]}
    assert found["aorta"]["dice"] == pytest.approx(1 / 3)  # id 8: the false positive scores 1
    assert found["right kidney"]["hd95_voxels"] == pytest.approx(1 / 3)  # id 2: 0, missed, and one voxel
    assert tables["summary"][-2]["dice"] == 0
    truths = np.stack([voxels(phantom(seed)[1]) for seed in range(3)])
    masks = np.stack([truths[0], truths[1], np.roll(truths[2], 1, 0)])
    assert run(protocol="pooled")["protocol"][0]["dice"] == pytest.approx(dice(masks, truths, [1])[0])
    run()
    assert not (study / "results/protocol.csv").exists()


def test_two_models_are_compared_by_patient(run, study):
    (study / "p.csv").write_text(f'Study 7\n\nPatient;Case\nx;a.nii.gz\nX ; b\n;\ny;"{CASE}"\n', encoding="utf-8-sig")
    tables = run(compare=study / "labelsTs", patients=study / "p.csv")
    row = next(row for row in tables["comparison"] if (row["label"], row["metric"]) == (2, "dice"))
    assert row["other"] == 1 and row["difference"] == pytest.approx(row["masks"] - 1) and row["p_value"] == 0.5
    (study / "p.csv").write_text("case,patient\na,x\n")
    with refused("p.csv: gives no patient for the case"):
        run(patients=study / "p.csv")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("img0001", "label0001"),
        ("ISIC_1", "ISIC_1_segmentation"),
        ("c/imaging", "c/segmentation"),
        ("x_0000", "X/x_trans"),
    ],
)
def test_names_pair_across_the_words_that_tools_add(a, b):
    assert case_key(a) == case_key(b) != case_key(b.replace("1", "2").replace("c/", "d/").replace("X/x", "y/y"))


def test_bad_input_is_named(run, study):
    for options, message in [({"protocol": "x"}, "synapse, pooled"), ({"regions": [1]}, "--regions must name lists")]:
        with refused(message):
            run(**options)
    save(phantom(0)[1], study / "masks/a_pred.nii.gz")
    with refused("seem to be one case"):
        run()
    save(phantom(0, (32, 32, 24))[1], study / "masks/a.nii.gz")
    with refused("a.nii.gz: is 32x32x24 but .* is 64x56x24"):
        run()
    with refused("no mask is named like a label file"):
        evaluate(save(phantom(0)[1], study / "z/z.nii").parent, study / "labelsTs", study / "results")
    assert not (study / "results").exists()


def test_the_bundle_and_the_command_score_our_own_masks_alike(model, dataset, tmp_path):
    (mask,) = segment(dataset / "imagesTs", model, tmp_path / "masks", preview=True, probabilities=True)
    main(["evaluate", str(tmp_path / "masks"), str(dataset / "labelsTs"), "-o", str(tmp_path / "one")])
    folders = ["--mask_dir", tmp_path / "masks", "--truth_dir", dataset / "labelsTs", "--output_dir", tmp_path / "two"]
    python("-m", "monai.bundle", "run", "--config_file", model / "configs/evaluate.json", *folders)
    found = rows(tmp_path / "one/cases.csv")
    assert found == rows(tmp_path / "two/cases.csv")
    expected = dice(voxels(mask), voxels(dataset / "labelsTs" / mask.name), range(1, 5))
    assert [float(row["dice"]) for row in found] == pytest.approx(expected)


def test_training_ends_with_a_report_that_agrees_with_the_model_card(model):
    liver = rows(model / "training/validation/summary.csv")[0]
    assert f"| liver | {float(liver['dice']):.3f} |" in (model / "docs/README.md").read_text()
    assert "data:image/png" in (model / "training/validation/report.html").read_text(encoding="utf-8")


def test_pictures_are_scored_in_pixels(tmp_path):
    for name, left in (("truth.png", 5), ("mask.png", 8)):
        pixels = np.zeros((30, 40), np.uint8)
        pixels[5:15, left : left + 10] = 255
        Image.fromarray(pixels).save(tmp_path / name)
    (row,) = evaluate(tmp_path / "mask.png", tmp_path / "truth.png", tmp_path / "results")["cases"]
    assert (row["dice"], row["hd_mm"]) == (0.7, 3) and np.isnan(row["truth_ml"])
    assert "HD95, px" in (tmp_path / "results/report.html").read_text(encoding="utf-8")


def test_planes_are_true_to_aspect_with_the_patients_right_on_the_left():
    from monai_dilated.data.views import draw_planes
    from monai_dilated.io.nifti import scan_of_image

    mask = np.zeros((100, 100, 20), np.uint8)
    mask[10:40, 60:90, 12:18] = 1  # a 30 mm cube, to the right, front and top
    scan = scan_of_image(nib.Nifti1Image(mask * 0, np.diag([-1, 1, 5, 1])))
    pixels = np.asarray(draw_planes(scan, mask * 0, mask))
    for panel in np.split(pixels, 3, axis=1):
        down, across = np.nonzero((panel == 255).all(-1))
        assert abs(np.ptp(down) - np.ptp(across)) <= 2 and down.max() < 210 and across.max() < 210


def test_the_report_in_a_browser(run, study):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api", reason="Playwright, of the dev extra, is not installed")
    run(compare=study / "labelsTs", protocol="synapse")
    with api.sync_playwright() as playwright:
        page, fetched = playwright.chromium.launch(executable_path=chromium).new_page(offline=True), []
        page.set_viewport_size({"width": 1280, "height": 800})
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((study / "results/report.html").as_uri())
        assert page.title() == "Segmentation results" and page.locator("script").count() == 0
        assert page.locator("#summary td").first.inner_text() == LABEL
        assert page.locator("figcaption b").all_inner_texts() == ["b", CASE, "a"]  # worst first
        assert page.locator("figcaption .note").all_inner_texts() == [""] * 3  # the scans were found
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1260] * 3
        assert page.locator("#summary circle").count() == 4 * 3 + 1
        assert page.evaluate(
            "[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)"
        )
        assert len([url for url in fetched if not url.startswith("data:")]) == 1
