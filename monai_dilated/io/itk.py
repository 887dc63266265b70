"""NRRD and MetaImage (MHA, MHD), through SimpleITK."""

from pathlib import Path

import numpy as np

from monai_dilated.errors import InputError
from monai_dilated.io.extras import import_extra
from monai_dilated.io.scan import LPS_TO_RAS, Scan, affine_from_codes, check_affine, check_size


def read_itk(path: Path, orientation: str | None = None) -> Scan:
    sitk = import_extra("SimpleITK", "itk", path)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    try:
        reader.ReadImageInformation()
        check_size(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
        image = reader.Execute()
    except RuntimeError as error:
        raise InputError(f"{path}: is damaged, or its data file is missing. Copy or export it again.") from error
    dims, size = image.GetDimension(), (*image.GetSize(), 1)[:3]
    n = min(dims, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing())[:n, :n]
    affine[:n, 3] = image.GetOrigin()[:n]
    affine = LPS_TO_RAS @ affine
    if reader.GetImageIO() == "NrrdImageIO" and not (
        reader.HasMetaDataKey("NRRD_space") and "anterior" in reader.GetMetaData("NRRD_space").replace("post", "ant")
    ):
        affine = affine_from_codes(path, "names no anatomical space", orientation, (*image.GetSpacing(), 1)[:3])
    check_affine(path, affine)
    voxels = sitk.GetArrayFromImage(image).reshape(-1, *size[::-1], image.GetNumberOfComponentsPerPixel())
    return Scan(path, voxels.transpose(0, 4, 3, 2, 1).reshape(-1, *size), affine)
