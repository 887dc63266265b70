"""The labels' colours, and the tables that give them to viewers."""

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_dilated.io.atomic import write_text


def label_colours(ids: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """Black for background; steps of the golden ratio keep the other hues apart."""
    shades = {i: colorsys.hsv_to_rgb((i - 1) * 0.618034 % 1, 0.85 - 0.25 * (i // 8 % 2), 1.0) for i in ids if i}
    return {0: (0, 0, 0)} | {i: tuple(round(255 * part) for part in rgb) for i, rgb in shades.items()}


def write_label_tables(folder: Path, names: Mapping[int, str]) -> None:
    """A colour table for 3D Slicer, and label descriptions for ITK-SNAP."""
    slicer, snap = ["# Color table file: id name red green blue alpha"], ["# ITK-SNAP label descriptions"]
    for i, colour in label_colours(list(names)).items():
        words, rgb, shown = names[i].replace('"', "'").split() or [f"label_{i}"], " ".join(map(str, colour)), int(i > 0)
        slicer.append(f"{i} {'_'.join(words)} {rgb} {255 * shown}")
        snap.append(f'{i} {rgb} {shown} {shown} {shown} "{" ".join(words)}"')
    write_text(folder / "labels_slicer.ctbl", "\n".join(slicer) + "\n")
    write_text(folder / "labels_itksnap.txt", "\n".join(snap) + "\n")
