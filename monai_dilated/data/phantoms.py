"""Synthetic abdominal CT scans with known labels, for the demo and the tests."""

from pathlib import Path

import nibabel as nib
import numpy as np

from monai_dilated.io.atomic import write_json
from monai_dilated.io.nifti import write_nifti

# id: name, centre and radii in mm (towards right, anterior, superior), Hounsfield units
ORGANS = {
    1: ("liver", (55, 25, 20), (50, 45, 38), 60),
    2: ("spleen", (-75, 5, 28), (26, 32, 26), 120),
    3: ("right kidney", (48, -42, -22), (22, 20, 30), 180),
    4: ("left kidney", (-48, -42, -16), (22, 20, 30), 250),
}
EXTENT_MM = np.array([288, 256, 144])


def phantom(seed: int, shape: tuple[int, int, int] = (64, 56, 24)) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """A scan and its labels. The anatomy depends on the seed, and not on the shape."""
    rng, spacing = np.random.default_rng(seed), EXTENT_MM / shape
    axes = np.ix_(*((np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, spacing)))

    def ellipsoid(centre: tuple, radii: tuple) -> np.ndarray:
        moved, scaled = centre + rng.uniform(-7, 7, 3), radii * rng.uniform(0.88, 1.12, 3)
        return np.asarray(sum(((x - c) / r) ** 2 for x, c, r in zip(axes, moved, scaled)) < 1)

    values, labels = np.where(ellipsoid((0, 0, 0), (128, 104, 1000)), -30, -1000), np.zeros(shape, np.uint8)
    for label, (_, centre, radii, hounsfield) in ORGANS.items():
        inside = ellipsoid(centre, radii)
        values[inside], labels[inside] = hounsfield, label
    affine = nib.affines.from_matvec(np.diag(spacing), (spacing - EXTENT_MM) / 2)
    noisy = (values + rng.normal(0, 15, shape)).astype(np.int16)
    return nib.Nifti1Image(noisy, affine), nib.Nifti1Image(labels, affine)


def write_phantoms(folder: Path, train: int, test: int = 1) -> None:
    """A data set in the Decathlon's layout."""
    for seed in range(train + test):
        for kind, image in zip(("images", "labels"), phantom(seed)):
            write_nifti(folder / f"{kind}{'Tr' if seed < train else 'Ts'}" / f"phantom{seed}.nii.gz", image)
    names = {0: "background"} | {label: organ[0] for label, organ in ORGANS.items()}
    write_json(folder / "dataset.json", {"modality": {"0": "CT"}, "labels": names})
