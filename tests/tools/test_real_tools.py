"""A trained bundle in the real MONAI Label and MONAI Deploy."""

import os
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_dilated import segment
from monai_dilated.data.phantoms import phantom
from tests.helpers import save, voxels, write_dicom_series

pytestmark = pytest.mark.slow


def run_in(tool, *arguments):
    if "MONAI_TOOLS" not in os.environ:
        pytest.skip("MONAI_TOOLS does not name a folder made by tests/tools/install.sh")
    program = Path(__file__).with_name(f"in_monai_{tool}.py")
    command = [Path(os.environ["MONAI_TOOLS"], tool, "bin/python"), program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def assert_same_in_world_space(path, mask, scan):
    found = nib.as_closest_canonical(nib.load(path))
    assert np.allclose(found.affine, scan.affine, atol=1e-2) and np.mean(voxels(found) == mask) > 0.9999


def test_monai_label_gives_the_commands_mask(model, scan, mask, tmp_path):
    printed = run_in("label", model, save(scan.slicer[::-1], tmp_path / "ct.nii.gz"), tmp_path / "mask.nii.gz")
    assert "'left kidney': 4" in printed
    assert_same_in_world_space(tmp_path / "mask.nii.gz", mask, scan)


def test_monai_deploy_gives_the_commands_mask(model, tmp_path):
    scan = phantom(100, (72, 64, 24))[0]  # square pixels: Deploy swaps the two sides of others
    mask = voxels(segment(scan, model))
    pydicom = pytest.importorskip("pydicom", reason="the dicom extra is not installed")
    series = write_dicom_series(scan, tmp_path / "series", Modality="CT", StudyInstanceUID=pydicom.uid.generate_uid())
    run_in("deploy", model, series, tmp_path / "mask.nii.gz")
    assert_same_in_world_space(tmp_path / "mask.nii.gz", mask, scan)
