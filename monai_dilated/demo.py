"""The demo: the whole job on phantoms, with no download."""

from pathlib import Path

from monai_dilated.api import evaluate, segment, train
from monai_dilated.data.phantoms import write_phantoms
from monai_dilated.errors import InputError

SMALL_RECIPE = {
    "pretrained": False,
    "roi_size": [64, 64],
    "batch_size": 8,
    "learning_rate": 0.003,
    "validations": 2,
    "augmentation#appearance_probability": 0,  # a phantom's organs differ in little but brightness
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
    *organs, total = evaluate(folder / "masks", folder / "data/labelsTs", folder / "results")["summary"]
    print(", ".join(f"{row['name']} {row['dice']:.3f}" for row in organs))
    print(f"Mean Dice on an unseen phantom: {total['dice']:.3f}")
    return total["dice"]
