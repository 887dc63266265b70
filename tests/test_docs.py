"""Every command and Python example in the docs is run, unless a comment above it says what it needs.

Training is shrunk to one epoch of a tiny network. The capitalised names stand for phantoms and a model of them.
"""

import re
import shlex
import shutil
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import pytest

import monai_dilated
from monai_dilated.cli import main
from tests.helpers import BUNDLES, ROOT, python, write_pictures

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(BUNDLES.glob("*/docs/README.md"))]
BLOCK = re.compile(r"(?:<!-- needs (a GPU|a download)[^\n]*-->\n)?```(\w*)\n(.*?)```", re.DOTALL)
EXAMPLES = [
    pytest.param(page, language, text, id=f"{page.relative_to(ROOT)}-{number}")
    for page in PAGES
    for number, (needs, language, text) in enumerate(BLOCK.findall(page.read_text()))
    if not needs and language != "text"
]
SMALL = {"epochs": 1, "pretrained": False, "val_fraction": 0}
SMALL_NETWORK = {"network_def#feature_size": 16, "network_def#depths": [1, 1]}


@pytest.fixture
def folder(dataset, model, tmp_path, monkeypatch):
    places = {"DATA": dataset, "SCANS": dataset / "imagesTs", "TRUTH": dataset / "labelsTs", "RUN": model}
    for name, source in (places | {"MASKS": places["TRUTH"]}).items():
        shutil.copytree(source, tmp_path / name)
    shutil.copy(next(places["SCANS"].iterdir()), tmp_path / "ct.nii.gz")
    write_pictures(tmp_path / "ISIC/imagesTr", tmp_path / "ISIC/labelsTr", range(3))
    write_pictures(tmp_path / "PICTURES", tmp_path / "OUTLINES", [3])
    (tmp_path / "bundles").symlink_to(BUNDLES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_command(words, folder):
    if any(word.endswith(("train", "train.json")) for word in words):
        small = SMALL if "stc_unet" in " ".join(words) or "--finetune" in words else SMALL | SMALL_NETWORK
        words += [f"--{key}={value}" for key, value in small.items()]
    for option, value in pairwise(words):
        if option in ("-o", "--output_dir"):
            shutil.rmtree(folder / value, ignore_errors=True)
    if words[0] == "monai-dilated":
        with pytest.raises(SystemExit, match="0") if "--help" in words else nullcontext():
            main(words[1:])
    else:
        launcher = {"python": [], "torchrun": ["-m", "torch.distributed.run", "--standalone"]}[words[0]]
        python(*launcher, *words[1:], cwd=folder)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("page", "language", "text"), EXAMPLES)
def test_the_example_runs(page, language, text, folder, monkeypatch):
    assert language in ("sh", "python")
    if "onnx" in text.lower():
        pytest.importorskip("onnxscript", reason="the export extra is not installed")
        pytest.importorskip("onnxruntime", reason="the dev extra is not installed")
    if language == "sh":
        for line in text.replace("\\\n", " ").splitlines():
            run_command(shlex.split(line, comments=True), folder)
    else:
        shutil.rmtree(folder / ("RUN" if "train(" in text else "MASKS" if "segment(" in text else "ISIC"))
        monkeypatch.setattr(monai_dilated, "train", partial(monai_dilated.train, **SMALL | SMALL_NETWORK))
        exec(text, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], anchor
