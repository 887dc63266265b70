"""Drawing masks over a scan: three planes, true to aspect, with the sides marked."""

from collections.abc import Iterable, Sequence
from typing import Any

import nibabel as nib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_dilated.bundle.plan import Label
from monai_dilated.io.colours import label_colours
from monai_dilated.io.scan import Scan
from monai_dilated.transforms.grid import upright, upright_order
from monai_dilated.transforms.intensity import sample_values, why_not_hounsfield

_PANEL, _FONT = 420, 15  # pixels
_SOFT_TISSUE_HU = (-160, 240)
_VIEWS = ((2, "RL"), (1, "RL"), (0, "AP"))  # the axis that is cut, and the sides at left and right


def draw_planes(scan: Scan, mask: np.ndarray, truth: np.ndarray | None = None) -> Image.Image:
    """The mask tinted and outlined in colour, and the truth outlined in white, as radiologists view a scan.

    Each plane is the one that shows the most labels or, given the truth, the most errors.
    """
    voxels = upright(scan.voxels, scan.affine)
    maps = [upright(ids, scan.affine) for ids in (mask, truth) if ids is not None]
    values = np.append(sample_values(scan.voxels[0]), 0)
    window = np.percentile(values, [0.5, 99.5]) if why_not_hounsfield(values) else _SOFT_TISSUE_HU
    if scan.is_picture:
        return _panel(voxels[..., 0].T, [ids[..., 0].T for ids in maps], scan.shape[:2], window, "")
    extent = (nib.affines.voxel_sizes(scan.affine) * scan.shape)[upright_order(scan.affine)]
    picture = Image.new("RGB", (3 * _PANEL, _PANEL))
    for i, (axis, sides) in enumerate(_VIEWS):
        index = _telling_plane([np.moveaxis(ids, axis, 0) for ids in maps])
        plane, *labels = (np.moveaxis(x, axis, 0)[index].T[::-1, ::-1] for x in (voxels[0], *maps))
        panel = _panel(plane[..., None], labels, np.delete(extent, axis), window, sides)
        picture.paste(panel, (i * _PANEL + (_PANEL - panel.width) // 2, (_PANEL - panel.height) // 2))
    return picture


def with_legend(picture: Image.Image, labels: Sequence[Label]) -> Image.Image:
    per_row, line = max(2 * picture.width // _PANEL, 1), _FONT + 7
    result = picture.crop((0, 0, picture.width, picture.height + line * ((len(labels) - 1) // per_row + 1) + 8))
    draw, colours = ImageDraw.Draw(result), label_colours([label.id for label in labels])
    for i, label in enumerate(labels):
        place = (8 + i % per_row * _PANEL // 2, picture.height + 4 + i // per_row * line)
        draw.text(place, " ".join(f"{label.id} {label.name}".split())[:28], colours[label.id], _font())
    return result


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(_FONT)


def _telling_plane(maps: Sequence[np.ndarray]) -> int:
    def spread(ids: np.ndarray) -> float:
        """The root lets small labels count beside large ones."""
        return np.sqrt(np.bincount(ids)[1:]).sum()

    def interest(index: int) -> tuple[float, ...]:
        planes = [ids[index, ::2, ::2] for ids in maps]
        wrong = np.concatenate([plane[planes[0] != planes[-1]] for plane in planes])
        return spread(wrong), spread(planes[0].ravel())

    count = len(maps[0])
    return max(sorted(range(0, count, max(count // 64, 1)), key=lambda i: abs(i - count / 2)), key=interest)


def _panel(
    plane: np.ndarray, maps: Sequence[np.ndarray], extent: Iterable[float], window: Any, sides: str
) -> Image.Image:
    """`plane` is (rows, columns, channels), and `extent` its width and height in any unit."""
    width, height = (max(round(n / max(extent) * (_PANEL - 8)), 1) for n in extent)
    grey = np.nan_to_num((plane.astype(np.float32) - window[0]) / max(window[1] - window[0], 1e-6)).clip(0, 1)
    brightest = 255 if len(maps) == 1 else 200  # the truth's white line must show on bone too
    rgb = (brightest * (grey if plane.shape[-1] == 3 else grey[..., [0, 0, 0]])).astype(np.uint8)
    pixels = np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))
    mask, *truth = (
        np.asarray(Image.fromarray(ids.astype(np.int32)).resize((width, height), Image.Resampling.NEAREST))
        for ids in maps
    )
    outline = _outline(mask)
    for label, colour in label_colours(np.unique(mask).tolist()).items():
        if label:
            pixels[mask == label] = 0.75 * pixels[mask == label] + 0.25 * np.array(colour)
            pixels[(mask == label) & outline] = colour
    for ids in truth:
        pixels[_outline(ids)] = 255
    panel = Image.fromarray(pixels)
    for side, x, anchor in zip(sides, (4, width - 4), ("lm", "rm")):
        ImageDraw.Draw(panel).text(
            (x, height / 2), side, "yellow", _font(), anchor, stroke_width=1, stroke_fill="black"
        )
    return panel


def _outline(ids: np.ndarray) -> np.ndarray:
    return (ids > 0) & np.any([ids != np.roll(ids, step, axis) for step in (1, -1) for axis in (0, 1)], axis=0)
