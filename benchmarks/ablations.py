"""The papers' ablations, in short runs of equal steps on coarse slices: `python benchmarks/ablations.py BTCV`.

Each prints the mean Dice of the validation cases in fold 0 of 4.
"""

import argparse
import contextlib
import csv
import io
import tempfile
from pathlib import Path

from monai_dilated import train
from monai_dilated.io.tables import read_lines
from monai_dilated.runtime import TRAINING_BLOCK, keep_freed_memory

MODULES = ("selective_kernel", "pixel_transformer", "coordinate_attention")
DEEPER = {"depths": [2, 2, 6]}
VARIANTS = {
    "dilated_unet_synapse": [
        {},
        DEEPER,
        DEEPER | {"num_skips": 0},
        DEEPER | {"num_skips": 1},
        DEEPER | {"dilations": [1, 1, 1]},
        DEEPER | {"deep_supervision": True},
    ],
    "stc_unet_kits": [{}, *({module: False} for module in MODULES), dict.fromkeys(MODULES, False)],
}
SHORT = {"epochs": 1, "roi_size": [112, 112], "spacing_mm": [2.6, 2.6, 3], "fold": 0, "folds": 4, "validations": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--bundles", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_args()
    keep_freed_memory(TRAINING_BLOCK)
    for bundle in options.bundles:
        for variant in VARIANTS[bundle]:
            changes = {f"network_def#{key}": value for key, value in variant.items()}
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                run = train(options.data, Path(folder) / "run", bundle, organ=None, **SHORT, **changes)
                *_, last = csv.DictReader(read_lines(run / "training/history.csv"))
            print(f"{bundle} {variant}: {float(last['validation_dice']):.3f} after {last['step']} steps", flush=True)


if __name__ == "__main__":
    main()
