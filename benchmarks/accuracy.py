"""Train, segment and evaluate through `python -m monai.bundle run`, with a bundle's own network or a baseline.

    python benchmarks/accuracy.py dilated_unet_3d DATA RUNS/a --minutes 5 --network UNet

DATA has the Decathlon's layout, with `labelsTs`. Further options go to training.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

from monai_dilated.bundle.model import find_config
from monai_dilated.io.tables import read_lines

STRIDES = [1, 2, 2, 2, 2, 2]


def dynunet(filters):
    strides = STRIDES[: len(filters)]
    sizes = {"kernel_size": [3] * len(filters), "strides": strides, "upsample_kernel_size": strides[1:]}
    return {"_target_": "DynUNet", "filters": filters, **sizes}


BASELINES = {
    "UNet": {"_target_": "UNet", "channels": [32, 64, 128, 256], "strides": [2, 2, 2], "num_res_units": 2},
    "DynUNet": dynunet([32, 64, 128, 256, 512, 512]),
    "DynUNet3": dynunet([32, 64, 128, 256]),
    "path": {"_target_": "path_alone.PathAlone", "width": "@plan#conv_features"},
}


def run(config, *options):
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", config, *options]
    subprocess.run(list(map(str, command)), check=True, cwd=Path(__file__).parent)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--network", choices=BASELINES, help="a baseline in place of the bundle's network")
    known, options = parser.parse_known_args()
    data, output, recipe = known.data.absolute(), known.output.absolute(), find_config(known.bundle, "train.json")
    if known.network:
        dims = json.loads(recipe.read_text())["network_def"]["spatial_dims"]
        options += ["--network_def", json.dumps(BASELINES[known.network] | {"spatial_dims": dims})]
    model, masks, results = (output / name for name in ("model", "masks", "results"))
    run(recipe, "--dataset_dir", data, "--output_dir", model, *options)
    run(model / "configs/inference.json", "--dataset_dir", data / "imagesTs", "--output_dir", masks)
    run(model / "configs/evaluate.json", "--mask_dir", masks, "--truth_dir", data / "labelsTs", "--output_dir", results)

    history, summary = (
        list(csv.DictReader(read_lines(path))) for path in (model / "training/history.csv", results / "summary.csv")
    )
    scores = ", ".join(f"{row['name']} {float(row['dice'] or 'nan'):.3f}" for row in summary)
    print(f"Test Dice of {known.network or known.bundle} on {data.name} after {history[-1]['step']} steps: {scores}")


if __name__ == "__main__":
    main()
