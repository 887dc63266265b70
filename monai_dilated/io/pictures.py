"""Pictures, as a viewer shows them: a scan of one slice, whose x runs to the right and y down."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from monai_dilated.errors import InputError
from monai_dilated.io.atomic import atomic_file
from monai_dilated.io.scan import Scan

_GREY_MODES = ("L", "I", "F", "I;16", "I;16B", "I;16L")


def _open(path: Path) -> tuple[Image.Image, bool]:
    """The picture, turned as its EXIF says, and whether it was a JPEG."""
    try:
        with warnings.catch_warnings(), Image.open(path) as picture:
            warnings.simplefilter("ignore")
            if picture.format == "TIFF" and getattr(picture, "n_frames", 1) > 1:
                raise InputError(f"{path}: holds a stack of pictures with no spacing. Export it as NIfTI.")
            return ImageOps.exif_transpose(picture), picture.format in ("JPEG", "MPO")
    except Image.DecompressionBombError as error:
        raise InputError(f"{path}: has too many pixels. Crop or shrink it.") from error
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: is damaged or is not a picture. Copy or export it again.") from error


def _as_scan(path: Path, pixels: np.ndarray) -> Scan:
    """Three equal colours are one grey channel."""
    channels = np.atleast_3d(pixels).T.astype(pixels.dtype.newbyteorder("="))
    channels = channels[:1] if (channels == channels[:1]).all() else channels
    return Scan(path, channels[..., None], np.eye(4), is_picture=True)


def _shown(picture: Image.Image, behind: str) -> np.ndarray:
    if picture.mode in _GREY_MODES:
        return np.asarray(picture)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, behind), picture.convert("RGBA")))[..., :3]


def read_picture(path: Path) -> Scan:
    return _as_scan(path, _shown(_open(path)[0], behind="white"))


def read_picture_label(path: Path) -> Scan:
    """Label ids: the grey values, or a colour palette's indices. Black and white, even as a JPEG, is 0 and 1."""
    picture, is_jpeg = _open(path)
    shown = _as_scan(path, _shown(picture, behind="black")).voxels
    if len(shown) > 1 and picture.mode != "P":
        raise InputError(f"{path}: is in colour, which names no label id. Save the mask as a grey or palette PNG.")
    ids = np.asarray(picture) if len(shown) > 1 else shown[0, :, :, 0].T
    if is_jpeg:
        if 0 < ids.max() < 192 or np.mean((ids > 48) & (ids < 208)) > 0.25 * np.mean(ids > 48):
            raise InputError(
                f"{path}: is a JPEG with more than black and white, so its ids are blurred. Save it as a PNG."
            )
        ids = ids > 127
    elif len(shown) == 1 and any(np.isin(ids, (0, white)).all() for white in (255, 65535)):
        ids = ids > 0
    return _as_scan(path, ids.astype(np.uint8) if ids.dtype == bool else ids)


def write_picture(path: Path, picture: Image.Image) -> None:
    with atomic_file(path) as file:
        picture.save(file, "PNG")


def mask_picture(mask: np.ndarray, colours: Mapping[int, Sequence[int]]) -> Image.Image:
    """A mask `(x, y, 1)` whose pixel values are the ids, with a palette that makes them visible."""
    if max(colours) > 255:
        return Image.fromarray(mask[..., 0].T.astype(np.uint16))
    picture = Image.fromarray(mask[..., 0].T.astype(np.uint8))
    picture.putpalette([part for i in range(256) for part in colours.get(i, (0, 0, 0))])
    return picture
