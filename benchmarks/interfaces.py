"""Segmenting and scoring through each interface, on inputs of many kinds: `python benchmarks/interfaces.py CT`.

CT is any abdominal scan in Hounsfield units. It is resampled to each kind.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

from monai_dilated import evaluate, segment
from monai_dilated.bundle.model import find_config

KINDS = {  # the shape, the spacing in mm, and the number of scans
    "thick slices": ((512, 512, 47), (0.7, 0.7, 7), 1),
    "thin slices": ((512, 512, 541), (0.7, 0.7, 0.6), 1),
    "odd sizes": ((333, 287, 101), (1.07, 1.07, 3.3), 1),
    "a wide body": ((512, 512, 110), (0.95, 0.95, 3), 1),
    "a cohort of 50 short scans": ((256, 256, 8), (1.4, 1.4, 5), 50),
}


def write_scans(source, folder, shape, spacing_mm, count):
    values = torch.from_numpy(nib.as_closest_canonical(nib.load(source)).get_fdata(dtype=np.float32))
    values = torch.nn.functional.interpolate(values[None, None], shape, mode="trilinear")[0, 0]
    values += 15 * torch.randn(shape)  # gzip would find a smooth scan too easy
    folder.mkdir()
    nib.save(nib.Nifti1Image(values.short().numpy(), np.diag([*spacing_mm, 1])), folder / "0.nii.gz")
    for number in range(1, count):
        shutil.copy(folder / "0.nii.gz", folder / f"{number}.nii.gz")


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return f"{time.perf_counter() - started:.1f} s"


def command(*words):
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def main():
    tool, config = Path(sys.executable).with_name("monai-dilated"), find_config("abdomen_ct", "inference.json")
    monai = (sys.executable, "-m", "monai.bundle", "run", "--config_file", config)
    for number, (kind, settings) in enumerate(KINDS.items()):
        with tempfile.TemporaryDirectory() as name:
            scans, a, b, c, results = (Path(name) / part for part in ("scans", "a", "b", "c", "results"))
            write_scans(sys.argv[1], scans, *settings)
            times = {"monai-dilated": timed(command, tool, "segment", scans, "-o", a)}
            if not number:
                times["monai.bundle"] = timed(command, *monai, "--dataset_dir", scans, "--output_dir", b)
                times["Python"] = timed(segment, scans, "abdomen_ct", c)
            times["again"] = timed(command, tool, "segment", scans, "-o", a)
            times["evaluate in Python"] = timed(evaluate, a, a, results)
        print(f"== {kind}:", ", ".join(f"{key} {value}" for key, value in times.items()), flush=True)


if __name__ == "__main__":
    main()
