"""DICOM, NRRD, MetaImage and pictures."""

import gzip
import json
import sys
from functools import partial

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from monai_dilated import segment, train
from monai_dilated.demo import SMALL_RECIPE
from monai_dilated.io.search import find_sources, source_of
from monai_dilated.io.sources import read_scan
from tests.helpers import dice, refused, shared_data, voxels, write_dicom_series


@pytest.fixture
def pydicom():
    return pytest.importorskip("pydicom", reason="the dicom extra is not installed")


@pytest.fixture
def sitk():
    return pytest.importorskip("SimpleITK", reason="the itk extra is not installed")


@pytest.fixture
def write_series(pydicom, scan):
    return partial(write_dicom_series, scan)


def upright(path):
    return voxels(nib.as_closest_canonical(nib.load(path)))


def test_a_shuffled_series_gives_the_nifti_mask_and_no_patient_tag(write_series, model, scan, mask, tmp_path):
    folder = write_series(tmp_path / "export/d")
    write_series(folder, 9, [0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(folder, 8, [0], SOPClassUID="1.2.840.10008.5.1.4.1.1.7")  # a screenshot of the dose report
    (folder / "S1I0 copy").write_bytes((folder / "S1I0").read_bytes())
    (path,) = segment(tmp_path / "export", model, tmp_path / "out", preview=True)
    assert path == tmp_path / "out/d.nii.gz" and np.array_equal(upright(path), mask)
    np.testing.assert_allclose(nib.as_closest_canonical(nib.load(path)).affine, scan.affine, atol=1e-3)
    for file in filter(lambda file: file.is_file(), (tmp_path / "out").rglob("*")):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        assert b"Doe^" not in content and b"X4711" not in content


def test_two_series_in_a_folder_are_segmented_apart(write_series, model, tmp_path):
    write_series(write_series(tmp_path / "d", 3), 4, range(5, 15))
    masks = segment(tmp_path / "d", model, tmp_path / "out")
    assert [(path.name, nib.load(path).shape[2]) for path in masks] == [
        ("d_series3.nii.gz", 24),
        ("d_series4.nii.gz", 10),
    ]


@pytest.mark.parametrize(
    ("slices", "cause"), [([*range(11), *range(12, 24)], "missing or unevenly spaced"), ([0, 1, 1, 2], "same position")]
)
def test_gaps_and_repeats_are_named(write_series, model, tmp_path, slices, cause):
    with refused(f"d: .*{cause}"):
        segment(write_series(tmp_path / "d", slices=slices), model)


@pytest.mark.parametrize("length", [0, 140, 400, 3000])
def test_one_truncated_slice_fails_its_series_by_name(write_series, model, tmp_path, length):
    folder = write_series(tmp_path / "d", slices=range(3))
    content = (folder / "S1I0").read_bytes()
    (folder / "S1I0").unlink()
    (folder / "cut.dcm").write_bytes(content[:length])
    with refused("cut.dcm: is a damaged"):
        segment(folder, model)


def test_a_tilted_gantry_keeps_every_voxel_in_its_place(write_series, model, scan, tmp_path):
    found = segment(write_series(tmp_path / "d", tilt=0.3), model)
    dx, dy, dz = scan.header.get_zooms()
    expected = [[-dx, 0, 0], [0, -dy * np.cos(0.3), 0], [0, -dy * np.sin(0.3), dz]]
    np.testing.assert_allclose(found.header.get_sform()[:3, :3], expected, atol=1e-3)


def test_one_file_of_many_frames_reads_as_its_series_does(write_series, pydicom, tmp_path):
    def sequence(**tags):
        item = pydicom.Dataset()
        item.update(tags)
        return [item]

    folder = write_series(tmp_path / "d", RescaleSlope=0.5)
    parts = [pydicom.dcmread(path) for path in sorted(folder.iterdir())]
    whole = sequence(SOPClassUID=pydicom.uid.EnhancedCTImageStorage)[0]
    whole.set_pixel_data(np.stack([part.pixel_array for part in parts]), "MONOCHROME2", 16)
    whole.SharedFunctionalGroupsSequence = sequence(
        PlaneOrientationSequence=sequence(ImageOrientationPatient=parts[0].ImageOrientationPatient),
        PixelMeasuresSequence=sequence(PixelSpacing=parts[0].PixelSpacing),
        PixelValueTransformationSequence=sequence(RescaleSlope=0.5, RescaleIntercept=-2000),
    )
    whole.PerFrameFunctionalGroupsSequence = [
        sequence(PlanePositionSequence=sequence(ImagePositionPatient=part.ImagePositionPatient))[0] for part in parts
    ]
    whole.save_as(tmp_path / "whole.dcm", enforce_file_format=True)
    found, expected = (read_scan(source_of(path)) for path in (tmp_path / "whole.dcm", folder))
    assert np.array_equal(found.voxels, expected.voxels) and np.array_equal(found.affine, expected.affine)
    assert found.voxels.max() == max(part.pixel_array.max() for part in parts) * 0.5 - 2000


@pytest.mark.parametrize("compression", ["rle", "jpeg_lossless", "jpeg_ls"])
def test_real_compressed_series_match_their_published_conversion(pydicom, compression):
    found = read_scan(source_of(shared_data(f"formats/dicom/{compression}")))
    images = nib.Nifti1Image(found.voxels[0], found.affine), nib.load(shared_data("formats/dicom/rle_expected.nii.gz"))
    found, expected = map(nib.as_closest_canonical, images)
    assert np.array_equal(voxels(found), voxels(expected)) and np.allclose(found.affine, expected.affine, atol=1e-3)


def test_real_odd_series(pydicom):
    folder = shared_data("formats/dicom")
    assert [read_scan(source).shape for source in find_sources([folder / "mixed_orientation"])] == [(288, 288, 2)] * 2
    np.testing.assert_allclose(read_scan(source_of(folder / "gantry_tilt")).affine[:3, 2], (0, 0, 5), atol=1e-3)
    with refused("5 to 10 mm apart"):
        read_scan(source_of(folder / "uneven_spacing"))


@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_itk_formats_give_the_nifti_mask(sitk, model, scan, mask, tmp_path, ending):
    nib.save(scan.as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "source.nii")
    (tmp_path / "in").mkdir()
    sitk.WriteImage(sitk.ReadImage(tmp_path / "source.nii"), tmp_path / f"in/ct{ending}", useCompression=True)
    (path,) = segment(tmp_path / "in", model, tmp_path / "out")
    assert path.name == "ct.nii.gz" and np.array_equal(upright(path), mask)
    np.testing.assert_allclose(nib.load(path).affine, nib.load(tmp_path / "source.nii").affine, atol=1e-3)
    data = max((tmp_path / "in").iterdir(), key=lambda file: file.stat().st_size)
    data.write_bytes(data.read_bytes()[:-5000])
    with refused(f"ct{ending}: is damaged"):
        segment(tmp_path / "in", model)


def test_a_nrrd_with_no_space_needs_an_option(sitk, model, scan, mask, tmp_path):
    spacing = " ".join(map(str, scan.header.get_zooms()))
    header = (
        f"NRRD0004\ntype: short\ndimension: 3\nsizes: 64 56 24\nspacings: {spacing}\nendian: little\nencoding: raw\n\n"
    )
    (tmp_path / "ct.nrrd").write_bytes(header.encode() + voxels(scan).tobytes(order="F"))
    with refused("left and right are unknown"):
        segment(tmp_path / "ct.nrrd", model)
    assert np.array_equal(voxels(segment(tmp_path / "ct.nrrd", model, orientation="RAS")), mask)


@pytest.mark.parametrize(("name", "module", "extra"), [("a.dcm", "pydicom", "dicom"), ("a.mha", "SimpleITK", "itk")])
def test_a_missing_extra_is_named(model, tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(bytes(200))
    with refused(f"{name}: needs {module}. Install the {extra} extra"):
        segment(tmp_path, model)


def lesion(seed):
    """A dark ellipse on skin, 48 wide and 40 high, and its mask."""
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[:40, :48]
    inside = ((x - rng.uniform(14, 34)) / 11) ** 2 + ((y - rng.uniform(10, 30)) / 7) ** 2 < 1
    return (np.where(inside[..., None], (90, 50, 40), (220, 180, 160)) + rng.normal(0, 5, (40, 48, 3))).astype(
        np.uint8
    ), inside


@pytest.fixture(scope="module")
def picture_model(tmp_path_factory):
    data = tmp_path_factory.mktemp("pictures")
    for part in ("imagesTr", "labelsTr"):
        (data / part).mkdir()
    for seed in range(8):  # masks of 0 and 255, half of them JPEGs
        Image.fromarray(lesion(seed)[0]).save(data / f"imagesTr/{seed}.png")
        Image.fromarray(lesion(seed)[1] * np.uint8(255)).save(data / f"labelsTr/{seed}.{'jpg' if seed % 2 else 'png'}")
    return train(data, data / "model", epochs=120, **SMALL_RECIPE | {"context_slices": 0, "roi_size": [48, 48]})


@pytest.mark.parametrize("kind", ["RGB", "RGBA", "P", "L", "CMYK", "16-bit", "EXIF"])
def test_pictures_are_read_as_a_viewer_shows_them(picture_model, tmp_path, kind):
    pixels, inside = lesion(100)
    picture, path = Image.fromarray(pixels), tmp_path / ("x.JPG" if kind in ("EXIF", "CMYK") else "x.png")
    if kind == "EXIF":
        exif = Image.Exif()
        exif[0x0112] = 6  # "turn it clockwise to show it"
        picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)
    elif kind == "16-bit":
        Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257).save(path)
    else:
        (picture.quantize() if kind == "P" else picture.convert(kind)).save(path, quality=95)
    (written,) = segment(path, picture_model, tmp_path / "out", preview=True)
    found = Image.open(written)
    assert written.name == "x.png" and dice(np.asarray(found), inside, [1])[0] > 0.9
    assert np.asarray(found.convert("RGB")).max() == 255  # visible


def test_a_picture_of_another_size_is_resized_whole(picture_model, tmp_path):
    pixels, inside = (x.repeat(8, 0).repeat(8, 1) for x in lesion(100))
    Image.fromarray(pixels).save(tmp_path / "x.png")
    (written,) = segment(tmp_path / "x.png", picture_model, tmp_path / "out")
    assert dice(np.asarray(Image.open(written)), inside, [1])[0] > 0.9
    assert json.loads((tmp_path / "out/run.json").read_text())["config"]["preprocessing"]["transforms"][1][
        "whole_slices"
    ]


def test_pictures_and_volumes_each_need_their_own_model(model, picture_model, scan, tmp_path):
    Image.fromarray(lesion(0)[0]).save(tmp_path / "x.png")
    with refused("x.png: is a picture, and this model was trained on volumes"):
        segment(tmp_path / "x.png", model)
    with refused("is a volume, and this model was trained on pictures"):
        segment(scan, picture_model)
    nib.save(scan, tmp_path / "ct.nii")
    assert [path.name for path in segment(tmp_path, model, tmp_path / "out")] == ["ct.nii.gz"]
