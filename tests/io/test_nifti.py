"""NIfTI files as users have them, through a trained bundle."""

import gzip
import time

import nibabel as nib
import numpy as np
import pytest

from monai_dilated import segment
from monai_dilated.data.phantoms import phantom
from tests.helpers import dice, refused, save, shared_data, voxels, with_voxels
from tests.transforms.test_geometry import AXIS_ORDERS


@pytest.fixture
def through_files(model, tmp_path):
    def run(image, name="ct.nii.gz", **options):
        (path,) = segment(save(image, tmp_path / "in" / name), model, tmp_path / "out", **options)
        return nib.load(path)

    return run


def with_forms(scan, qform, qcode, sform, scode):
    image = nib.Nifti1Image(voxels(scan), None)
    image.header.set_qform(qform, qcode)
    image.header.set_sform(sform, scode)
    return image


def test_the_mask_is_an_integer_image_with_the_scans_geometry_and_none_of_its_text(through_files, scan, mask):
    moved = nib.affines.from_matvec(np.eye(3), (5, 6, 7)) @ scan.affine
    image = with_forms(scan, moved, "scanner", scan.affine, "mni")
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = "Doe^Jane"
    found = through_files(image)
    assert found.get_data_dtype() == np.uint8 and np.array_equal(voxels(found), mask)
    np.testing.assert_equal(found.get_qform(coded=True), image.get_qform(coded=True))
    np.testing.assert_equal(found.get_sform(coded=True), image.get_sform(coded=True))
    assert found.header.get_xyzt_units() == ("mm", "sec") and b"Doe" not in found.header.binaryblock


def test_all_48_axis_orders_give_the_same_mask_in_world_space(model, scan, mask, tmp_path):
    for i, order in enumerate(AXIS_ORDERS):
        save(scan.as_reoriented(order), tmp_path / f"in/{i:02}.nii.gz")
    masks = [nib.as_closest_canonical(nib.load(path)) for path in segment(tmp_path / "in", model, tmp_path / "out")]
    assert len(masks) == 48
    assert all(np.array_equal(voxels(found), mask) and np.allclose(found.affine, scan.affine) for found in masks)


@pytest.mark.parametrize("seed", range(6))
def test_axis_order_spacing_and_origin_do_not_move_the_mask(model, seed):
    rng = np.random.default_rng(seed)
    scan, truth = phantom(100, tuple(rng.integers((50, 45, 20), (150, 130, 70))))
    pose = nib.affines.from_matvec(nib.eulerangles.euler2mat(*rng.uniform(-0.3, 0.3, 3)), rng.uniform(-500, 500, 3))
    found = segment(
        nib.Nifti1Image(voxels(scan), pose @ scan.affine).as_reoriented(AXIS_ORDERS[rng.integers(48)]),
        model,
        largest_component=True,
    )
    assert min(dice(voxels(nib.as_closest_canonical(found)), voxels(truth), range(1, 5))) > 0.85
    for label in range(1, 5):
        here, there = (
            nib.affines.apply_affine(affine, np.argwhere(voxels(image) == label).mean(0))
            for image, affine in ((found, found.affine), (truth, pose @ truth.affine))
        )
        assert np.linalg.norm(here - there) < 2  # mm; the network's voxels are 4.5 x 4.6 x 6


def big_endian(scan):
    header = scan.header.as_byteswapped(">")
    return nib.Nifti1Image(voxels(scan).astype(">i2"), scan.affine, header)


def scaled(scan):
    image = with_voxels(scan, (2 * (voxels(scan) + 2000)).astype(np.uint16))
    image.header.set_slope_inter(0.5, -2000)
    return image


def in_units(unit, per_mm):
    def convert(scan):
        image = nib.Nifti1Image(voxels(scan), np.diag([per_mm] * 3 + [1]) @ scan.affine)
        image.header.set_xyzt_units(unit)
        return image

    return convert


def wrong_pixdim(scan):
    image = with_forms(scan, None, 0, scan.affine, 1)
    image.header["pixdim"][1:4] = 1
    return image


def air_becomes(value, dtype):
    return lambda scan: with_voxels(scan, np.where(voxels(scan) < -500, value, voxels(scan)).astype(dtype))


SAME_SCANS = {
    "big-endian": big_endian,
    "NIfTI-2": lambda scan: nib.Nifti2Image(voxels(scan), scan.affine),
    "scl_slope": scaled,
    "metres": in_units("meter", 1e-3),
    "microns": in_units("micron", 1e3),
    "pixdim disagrees": wrong_pixdim,
    "qform only": lambda scan: with_forms(scan, scan.affine, 1, None, 0),
    "(X,Y,Z,1)": lambda scan: with_voxels(scan, voxels(scan)[..., None]),
    "NaN": air_becomes(np.nan, np.float32),
    "-inf": air_becomes(-np.inf, np.float64),
    "padded with -3024": air_becomes(-3024, np.int32),
    "clipped to a window": lambda scan: with_voxels(scan, voxels(scan).clip(-160, 400)),
}


@pytest.mark.parametrize("kind", SAME_SCANS)
def test_another_way_to_store_a_scan_gives_the_same_mask(through_files, scan, mask, kind):
    image = SAME_SCANS[kind](scan)
    found = through_files(image)
    assert type(found) is type(image) and found.shape == image.shape
    assert np.array_equal(voxels(found).reshape(mask.shape), mask)


@pytest.mark.parametrize("shape", [(64, 56, 1), (64, 56)])
def test_a_single_slice_keeps_its_shape(through_files, scan, shape):
    found = through_files(nib.Nifti1Image(voxels(scan)[..., 15].reshape(shape), scan.affine))
    assert found.shape == shape and 1 in voxels(found)


def test_nan_voxels_are_counted(through_files, scan, tmp_path):
    values = voxels(scan).astype(np.float32)
    values[:7, 0, 0] = np.nan
    through_files(with_voxels(scan, values))
    assert "7 NaN or infinite voxels" in (tmp_path / "out/volumes.csv").read_text()


@pytest.mark.parametrize("flip", [(-1, 1, 1, 1), (-1, -1, 1, 1)])
def test_forms_that_mirror_each_other_need_an_option(through_files, scan, mask, flip):
    image = with_forms(scan, scan.affine, 1, np.diag(flip) @ scan.affine, 1)
    with refused("ct.nii.gz: its qform and sform mirror each other, so left and right are unknown"):
        through_files(image)
    assert np.array_equal(voxels(through_files(image, orientation="qform")), mask)
    assert not np.array_equal(voxels(through_files(image, orientation="sform")), mask)


def test_a_scan_with_neither_form_needs_an_option(through_files, scan, mask):
    image = with_forms(scan.slicer[::-1, ::-1], scan.affine, 0, None, 0)
    with refused("neither a qform nor an sform, so left and right are unknown"):
        through_files(image)
    found = through_files(image, orientation="LPS")
    assert np.array_equal(voxels(found)[::-1, ::-1], mask) and found.header["qform_code"] == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v: (v + 1100) / 1700, "as if rescaled"),
        (lambda v: (v - v.mean()) / v.std(), "as if rescaled"),
        (lambda v: (v + 1100) / 1700 * 255, "no fat or air below zero"),
        (lambda v: v + 1024, "shifted by 1024"),
        (lambda v: np.where(np.arange(24) < 4, -2000, v + 1024), "shifted by 1024"),
        (
            lambda v: np.pad(v[::2, ::2] + 1024, ((16, 16), (14, 14), (0, 0))) - 2000 * np.eye(64, 56)[..., None],
            "by 1024",
        ),
        (lambda v: np.abs(v + 1000) / 3, "as in an MR"),
        (lambda v: v * 0, "the same value"),
    ],
)
def test_what_is_not_a_ct_is_refused_by_a_ct_model(through_files, scan, change, cause):
    image = with_voxels(scan, change(voxels(scan)).astype(np.float32))
    with refused(f"ct.nii.gz: this model needs a CT in Hounsfield units, but .*{cause}"):
        through_files(image)
    assert through_files(image, check_values=False).shape == scan.shape


def test_a_time_series_is_refused(through_files, scan):
    with refused("ct.nii.gz: has 3 channels or time points, and this model takes 1"):
        through_files(with_voxels(scan, np.stack([voxels(scan)] * 3, -1)))


def test_sizes_that_would_need_terabytes_are_refused_at_once(model, through_files, scan, tmp_path):
    started = time.monotonic()
    with refused("over the limit.*Check the voxel size"):
        through_files(nib.Nifti1Image(voxels(scan), np.diag([1000, 1000, 1000, 1]) @ scan.affine))
    scan.header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "huge.nii").write_bytes(scan.header.binaryblock)
    with refused("huge.nii: is 30000x30000x30000 voxels"):
        segment(tmp_path / "huge.nii", model)
    assert time.monotonic() - started < 30


def flip_a_bit(content):
    stored = bytearray(gzip.compress(gzip.decompress(content), compresslevel=0))  # only the checksum can tell
    stored[20000] ^= 1
    return stored


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda b: b[: len(b) // 2], lambda b: b[:-4], lambda b: b"", lambda b: gzip.compress(b"text" * 200)],
)
def test_a_damaged_file_is_refused_by_name(model, scan, tmp_path, damage):
    path = save(scan, tmp_path / "ct.nii.gz")
    path.write_bytes(damage(path.read_bytes()))
    with refused("ct.nii.gz: is (damaged|not a NIfTI)"):
        segment(path, model)


def test_real_files_read_as_nibabel_reads_them():
    from monai_dilated.io.nifti import read_nifti

    for path in [*shared_data("formats/nifti").iterdir(), shared_data("btcv/imagesTs/case0038.nii.gz")]:
        found, expected = read_nifti(path), nib.load(path)
        np.testing.assert_allclose(found.affine, expected.affine)
        np.testing.assert_allclose(
            np.moveaxis(found.voxels, 0, -1).squeeze(), expected.get_fdata(), rtol=1e-6, atol=1e-4
        )
