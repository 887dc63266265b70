"""A picture of a mask over its scan: three planes, true to aspect, with the sides marked."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from monai_dilated.bundle.plan import Plan
from monai_dilated.io.scan import Scan
from monai_dilated.io.tables import label_colours
from monai_dilated.transforms.grid import Grid
from monai_dilated.transforms.intensity import sample_values

_PANEL = 420  # pixels
_FONT = 15


def preview(scan: Scan, mask: np.ndarray, plan: Plan) -> Image.Image:
    """Each plane is the one that shows the most labels. The patient's right is on the left, as in radiology."""
    grid = Grid(scan.shape, scan.affine, scan.shape)
    voxels, ids = grid.upright(scan.voxels), grid.upright(mask)
    window = plan.intensity.clip or np.percentile(np.append(sample_values(scan.voxels[0]), 0), [0.5, 99.5])
    colours = label_colours(plan.label_ids)
    if scan.is_picture:
        panels = [_panel(voxels[..., 0].T, ids[..., 0].T, ids.shape[:2], window, colours, "")]
    else:
        extent, panels = (
            (nib.affines.voxel_sizes(scan.affine) * scan.shape)[np.argsort(nib.io_orientation(scan.affine)[:, 0])],
            [],
        )
        for axis, sides in ((2, "RL"), (1, "RL"), (0, "AP")):
            index = _richest_plane(ids, axis)
            plane, labels = (x[(slice(None),) * axis + (index,)].T[::-1, ::-1] for x in (voxels[0], ids))
            panels.append(_panel(plane[..., None], labels, np.delete(extent, axis), window, colours, sides))

    per_row, line = 2 * len(panels), _FONT + 7
    picture = Image.new("RGB", (_PANEL * len(panels), _PANEL + line * ((len(plan.labels) - 2) // per_row + 1) + 8))
    for i, panel in enumerate(panels):
        picture.paste(panel, (i * _PANEL + (_PANEL - panel.width) // 2, (_PANEL - panel.height) // 2))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(_FONT)
    for i, label in enumerate(plan.labels[1:]):
        place = (8 + i % per_row * _PANEL // 2, _PANEL + 4 + i // per_row * line)
        draw.text(place, " ".join(f"{label.id} {label.name}".split())[:28], colours[label.id], font)
    return picture


def _richest_plane(ids: np.ndarray, axis: int) -> int:
    planes = np.moveaxis(ids, axis, 0)[:, ::2, ::2]
    candidates = sorted(range(0, len(planes), max(len(planes) // 64, 1)), key=lambda i: abs(i - len(planes) / 2))
    return max(candidates, key=lambda i: np.log1p(np.bincount(planes[i].ravel())[1:]).sum())


def _panel(
    plane: np.ndarray, ids: np.ndarray, extent: Sequence[float], window: Sequence[float], colours: dict, sides: str
) -> Image.Image:
    """`plane` is (rows, columns, channels), and `extent` its width and height in any unit."""
    width, height = (max(round(n / max(extent) * (_PANEL - 8)), 1) for n in extent)
    grey = np.nan_to_num((plane.astype(np.float32) - window[0]) / max(window[1] - window[0], 1e-6)).clip(0, 1)
    rgb = (255 * (grey if plane.shape[-1] == 3 else grey[..., [0, 0, 0]])).astype(np.uint8)
    pixels = np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))
    ids = np.asarray(Image.fromarray(ids.astype(np.int32)).resize((width, height), Image.Resampling.NEAREST))
    outline = np.any([ids != np.roll(ids, step, axis) for step in (1, -1) for axis in (0, 1)], axis=0)
    for label in np.unique(ids[ids > 0]):
        pixels[ids == label] = 0.8 * pixels[ids == label] + 0.2 * np.array(colours[label])
        pixels[(ids == label) & outline] = colours[label]
    panel = Image.fromarray(pixels)
    for side, x, anchor in zip(sides, (4, width - 4), ("lm", "rm")):
        ImageDraw.Draw(panel).text(
            (x, height / 2), side, "yellow", ImageFont.load_default(_FONT), anchor, stroke_width=1, stroke_fill="black"
        )
    return panel
