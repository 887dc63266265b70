"""The runs behind DilatedUNet's 3D defaults: `python benchmarks/defaults_3d.py HIPPOCAMPUS`.

Each variant trains in the loop of the docs' example, and is scored on 30 training cases that are held out.
"""

import runpy
import sys
from functools import partial
from pathlib import Path

import torch
from networks import inference
from timing import median_seconds

from monai_dilated import DilatedUNet

STEPS = 300
VARIANTS = [{"kernel_size": kernel} for kernel in (3, 5, 7)] + [{"pretrained": True}, {"conv_features": 16}]

if __name__ == "__main__":
    example = runpy.run_path(Path(__file__).parents[1] / "docs/examples/train_hippocampus.py")
    cases = example["cases"](Path(sys.argv[1]), "Tr")
    make, patch = partial(DilatedUNet, 3, 1, 3), torch.randn(1, 1, 96, 96, 96)
    seconds = median_seconds({str(v): inference(make(**v), patch, bfloat16=False) for v in VARIANTS})
    for variant in VARIANTS:
        torch.manual_seed(0)
        network = make(depths=(2, 2), **variant)
        example["fit"](network, cases[:-30], STEPS)
        dice = example["score"](network, cases[-30:])
        print(f"{variant}: Dice {dice:.3f}; four levels take {seconds[str(variant)] * 1e3:.0f} ms at 96^3", flush=True)
