"""Each command through each interface, on inputs of many kinds: `python benchmarks/interfaces.py CT [PART ...]`.

CT is any abdominal scan in Hounsfield units. It is resampled to each kind. The limit that a row is held against is the
time that it spends in the network, or for training in its steps. Python's row leaves out the imports.
"""

import argparse
import contextlib
import io
import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
from cohort import COMMAND, make_scan, whole_command
from timing import timed_method

import monai_dilated
from monai_dilated.bundle.model import find_config
from monai_dilated.training.trainer import PatchTrainer

SCANS = {  # the shape, the spacing in mm, and the number of scans
    "thick slices": ((512, 512, 35), (0.7, 0.7, 7), 1),
    "thin slices": ((512, 512, 401), (0.7, 0.7, 0.6), 1),
    "odd sizes": ((333, 287, 73), (1.07, 1.07, 3.3), 1),
    "a wide body": ((512, 512, 80), (0.95, 0.95, 3), 1),
    "50 short scans": ((256, 256, 6), (1.4, 1.4, 5), 50),
}


def row(title, python, limit=None, **commands):
    inside, started = [], time.perf_counter()
    clock = patch.object(*limit, timed_method(getattr(*limit), inside)) if limit else contextlib.nullcontext()
    with clock, contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        python()
    seconds = time.perf_counter() - started
    cells = [f"Python {seconds:.1f} s" + (f" ({sum(inside) / seconds:.0%} in {len(inside)} calls)" if limit else "")]
    cells += ["{} {:.1f} s, {:.1f} GB".format(name, *whole_command(*words)) for name, words in commands.items()]
    print(f"{title}:", "; ".join(cells), flush=True)


def bundle(name, config, **options):
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    return sys.executable, "-m", "monai.bundle", "run", "--config_file", find_config(name, config), *words


def segmenting(source, folder, kind):
    shape, spacing_mm, count = SCANS[kind]
    scans, a, b, c = (folder / part for part in ("scans", "a", "b", "c"))
    scans.mkdir()
    make_scan(source, scans / "0.nii.gz", shape, spacing_mm)
    for number in range(1, count):
        shutil.copy(scans / "0.nii.gz", scans / f"{number}.nii.gz")
    row(
        f"segment, {kind}",
        lambda: monai_dilated.segment(scans, output=a),
        (monai_dilated.DilatedUNet, "predict"),
        command=(COMMAND, "segment", scans, "-o", b),
        monai=bundle("abdomen_ct", "inference.json", dataset_dir=scans, output_dir=c),
    )
    row("    once more", lambda: monai_dilated.segment(scans, output=a))
    row("    evaluate", lambda: monai_dilated.evaluate(a, b, folder / "results", dataset_dir=scans))


def training(source, folder, classes):
    """One epoch on three short scans, whose tissue is cut into boxes; a fourth validates."""
    data, shape = folder / "data", (256, 256, 24)
    for part in ("imagesTr", "labelsTr"):
        (data / part).mkdir(parents=True)
    boxes = np.tensordot([1, 8, 64], np.indices(shape) // np.reshape((32, 32, 8), (3, 1, 1, 1)), 1)
    for number in range(4):
        scan = nib.load(make_scan(source, data / f"imagesTr/{number}.nii.gz", shape, (1.4, 1.4, 5)))
        label = (1 + boxes % (classes - 1)) * (scan.get_fdata() > 0)
        nib.save(nib.Nifti1Image(label.astype(np.uint8), scan.affine), data / f"labelsTr/{number}.nii.gz")
    options = {"dataset_dir": data, "output_dir": folder / "c", "epochs": "1", "validations": "1"}
    row(f"check, {classes} classes", lambda: monai_dilated.check(data))
    row(
        f"train, {classes} classes",
        lambda: monai_dilated.train(data, folder / "a", epochs=1, validations=1),
        (PatchTrainer, "_iteration"),
        command=(COMMAND, "train", data, "-o", folder / "b", "--epochs", "1", "--validations", "1"),
        monai=bundle("dilated_unet_synapse", "train.json", **options),
    )
    scans, masks, results = data / "imagesTr", folder / "masks", folder / "results"
    row(
        "    segment", lambda: monai_dilated.segment(scans, folder / "a", masks), (monai_dilated.DilatedUNet, "predict")
    )
    row(
        "    evaluate",
        lambda: monai_dilated.evaluate(masks, data / "labelsTr", results),
        command=(COMMAND, "evaluate", masks, data / "labelsTr", "-o", results),
        monai=bundle(folder / "a", "evaluate.json", mask_dir=masks, truth_dir=data / "labelsTr", output_dir=results),
    )


def exporting(_, folder, model):
    row(
        f"export, {model}",
        lambda: monai_dilated.export(model, folder / "a.onnx"),
        command=(COMMAND, "export", model, "-o", folder / "b.onnx"),
    )


PARTS = {
    "segment": (segmenting, [kind for kind, (*_, count) in SCANS.items() if count == 1]),
    "cohort": (segmenting, [kind for kind, (*_, count) in SCANS.items() if count > 1]),
    "train": (training, [2, 100]),
    "export": (exporting, ["abdomen_ct"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ct", type=Path)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    options = parser.parse_args()
    for job, kinds in [PARTS[part] for part in options.parts or PARTS]:
        for kind in kinds:
            with tempfile.TemporaryDirectory() as folder:
                job(options.ct, Path(folder), kind)


if __name__ == "__main__":
    main()
