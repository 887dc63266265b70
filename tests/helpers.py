"""What several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_dilated import InputError

ROOT = Path(__file__).parents[1]
RECIPE = ROOT / "bundles/dilated_unet_synapse"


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
