"""The demo: the whole job on phantoms, with no download."""

from pathlib import Path

import nibabel as nib
import numpy as np

from monai_dilated.api import segment, train
from monai_dilated.data.phantoms import ORGANS, write_phantoms
from monai_dilated.errors import InputError
from monai_dilated.evaluation.overlap import dice_by_label

SMALL_RECIPE = {
    "pretrained": False,
    "roi_size": [64, 64],
    "batch_size": 8,
    "learning_rate": 0.003,
    "validations": 2,
    "network_def#feature_size": 32,
    "network_def#depths": [2, 2],
    "network_def#dilations": [2, 1],
}


def run_demo(folder: Path) -> float:
    """Make phantoms, train a small DilatedUNet, segment an unseen phantom, and return its mean Dice."""
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: is not empty. Choose a new folder for the demo.")
    print(f"Writing phantoms to {folder / 'data'}")
    write_phantoms(folder / "data", train=8)
    model = train(folder / "data", folder / "model", epochs=30, minutes=1, **SMALL_RECIPE)  # type: ignore[arg-type]
    segment(folder / "data/imagesTs", model, folder / "masks", preview=True)
    truth = next((folder / "data/labelsTs").iterdir())
    mask, labels = (
        np.asarray(nib.Nifti1Image.from_filename(path).dataobj) for path in (folder / "masks" / truth.name, truth)
    )
    scores = dice_by_label(mask, labels, list(ORGANS))
    print(", ".join(f"{organ[0]} {score:.3f}" for organ, score in zip(ORGANS.values(), scores)))
    print(f"Mean Dice on an unseen phantom: {scores.mean():.3f}")
    print(f"Look at {next((folder / 'masks').glob('*.png'))}")
    return float(scores.mean())
