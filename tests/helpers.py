"""What several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from monai_dilated import InputError

ROOT = Path(__file__).parents[1]
BUNDLES = ROOT / "bundles"
RECIPE = BUNDLES / "dilated_unet_synapse"


def shared_data(part):
    path = ROOT.parent / "shared/data" / part
    if not path.exists():
        pytest.skip(f"the real data in ../shared/data/{part} is not here")
    return path


def python(*arguments, cwd=None, env=None, check=True):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=600)
    assert not check or result.returncode == 0, result.stderr[-3000:]
    return result


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def voxels(image):
    return np.asanyarray((nib.load(image) if isinstance(image, (str, Path)) else image).dataobj)


def with_voxels(image, values):
    return nib.Nifti1Image(values, image.affine)


def dice(mask, truth, labels):
    return [2 * np.sum((mask == i) & (truth == i)) / (np.sum(mask == i) + np.sum(truth == i)) for i in labels]


def refused(match):
    return pytest.raises(InputError, match=match)


def write_pictures(scans, labels, seeds, label_ending=".png"):
    """Colour pictures of a dark blot, each of its own size, in ISIC's file names."""
    for folder in (scans, labels):
        folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        rows, columns = np.ogrid[: rng.integers(50, 70), : rng.integers(80, 100)]
        blot = np.hypot(rows - rng.uniform(20, 30), columns - rng.uniform(25, 55)) < rng.uniform(10, 18)
        colours = np.where(blot[..., None], (90, 60, 50), (220, 170, 150)) + rng.normal(0, 8, (*blot.shape, 3))
        Image.fromarray(colours.clip(0, 255).astype(np.uint8)).save(scans / f"ISIC_{seed:07}.jpg")
        Image.fromarray(blot.astype(np.uint8) * 255).save(labels / f"ISIC_{seed:07}{label_ending}")


def write_dicom_series(scan, folder, number=1, slices=range(24), tilt=0.0, **tags):
    """As a scanner does: rows run backwards and columns to the left. File names are shuffled."""
    import pydicom

    folder.mkdir(parents=True, exist_ok=True)
    lps, uid = scan.as_reoriented([[0, -1], [1, -1], [2, 1]]), pydicom.uid.generate_uid()
    for name, z in enumerate(np.random.default_rng(0).permutation(slices)):
        item = pydicom.Dataset()
        item.SOPClassUID, item.SOPInstanceUID = pydicom.uid.CTImageStorage, pydicom.uid.generate_uid()
        item.SeriesInstanceUID, item.SeriesNumber, item.PatientName, item.PatientID = (
            uid,
            number,
            "Doe^Jane",
            "X4711",
        )
        position = nib.affines.apply_affine(lps.affine, (0, 0, z)) * (-1, -1, 1)
        item.ImagePositionPatient = position.round(4).tolist()
        item.ImageOrientationPatient = np.round([1, 0, 0, 0, np.cos(tilt), -np.sin(tilt)], 6).tolist()
        item.PixelSpacing = [round(float(step), 6) for step in scan.header.get_zooms()[1::-1]]
        item.RescaleSlope, item.RescaleIntercept = 1, -2000
        item.set_pixel_data(np.ascontiguousarray(voxels(lps)[..., z].T + 2000).astype(np.uint16), "MONOCHROME2", 16)
        item.update(tags)
        item.save_as(folder / f"S{number}I{name}", enforce_file_format=True)
    return folder
