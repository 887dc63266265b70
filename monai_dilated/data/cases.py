"""Finding labelled cases, pairing them by name, and splitting them."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_dilated.bundle.config import read_json
from monai_dilated.data.pairing import pair_by_name
from monai_dilated.errors import InputError
from monai_dilated.io.scan import Scan, align
from monai_dilated.io.search import find_sources
from monai_dilated.io.sources import Source, read_scan

HIGHEST_ID = 2**16 - 1


@dataclass(frozen=True)
class Case:
    image: Source
    label: Source

    @property
    def name(self) -> str:
        return self.image.name


@dataclass(frozen=True)
class Description:
    """What `dataset.json` says, if there is one."""

    label_names: dict[int, str] | None = None
    modality: str | None = None


def find_cases(folder: Path) -> list[Case]:
    """The cases in `imagesTr` and `labelsTr`. Test cases are never read."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the folder that holds imagesTr and labelsTr.")
    for part in ("imagesTr", "labelsTr"):
        if not (folder / part).is_dir():
            raise InputError(
                f"{folder}: has no {part} folder. Put scans in imagesTr and labels, named alike, in labelsTr."
            )
    images, labels = (find_sources([folder / part], False, with_masks=True) for part in ("imagesTr", "labelsTr"))
    if not {s.name for s in images} & {s.name for s in labels}:  # else `_0000` is the number of a case
        images = find_sources([folder / "imagesTr"], join_channels=True)
    pairs = pair_by_name(images, labels)
    used = set(pairs.values())
    for orphans, missing in (
        ([image for image, label in pairs.items() if label is None], "label in labelsTr"),
        ([label for label in labels if label not in used], "scan in imagesTr"),
    ):
        if orphans:
            more = f" (nor have {len(orphans) - 1} more)" if len(orphans) > 1 else ""
            raise InputError(
                f"{orphans[0].files[0]}: has no {missing} of the same name{more}. Add it, or move this away."
            )
    return [Case(image, label) for image, label in pairs.items() if label is not None]


def read_description(path: Path) -> Description:
    """Read the Decathlon's `"1": "liver"` or nnU-Net's `"liver": 1`."""
    if not path.is_file():
        return Description()
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f'{path}: must hold entries in braces, such as {{"labels": {{"1": "liver"}}}}.')
    entries = {key.strip().lower(): value for key, value in content.items()}
    modality = entries.get("modality", entries.get("channel_names"))
    if isinstance(modality, (dict, list)):
        modality = next(iter(modality.values() if isinstance(modality, dict) else modality), None)
    names = _label_names(path, entries["labels"]) if "labels" in entries else None
    return Description(names, str(modality).strip().upper() if modality else None)


def _label_names(path: Path, labels: object) -> dict[int, str]:
    cure = 'Write each label as "1": "liver" or as "liver": 1.'
    if not isinstance(labels, dict):
        raise InputError(f"{path}: its labels are not in braces. {cure}")
    names: dict[int, str] = {}
    for key, value in labels.items():
        number, name = (key, value) if isinstance(value, str) and _is_id(key) else (value, key)
        if not _is_id(number):
            raise InputError(f"{path}: the label {key!r}: {value!r} has no id from 0 to {HIGHEST_ID}. {cure}")
        if int(float(number)) in names:
            raise InputError(f"{path}: two labels have the id {number}. Give each its own.")
        names[int(float(number))] = name.strip()
    return dict(sorted(({0: "background"} | names).items()))


def _is_id(value: object) -> bool:
    return bool(re.fullmatch(r"\s*\d+(\.0*)?\s*", str(value))) and float(str(value)) <= HIGHEST_ID


def read_label(source: Source, scan: Scan, orientation: str | None = None) -> np.ndarray:
    """The label ids `(x, y, z)` on the grid of `scan`."""
    return label_ids_of(read_scan(source, orientation, is_label=True), scan)


def label_ids_of(label: Scan, scan: Scan) -> np.ndarray:
    if len(label.voxels) != 1:
        raise InputError(f"{label.path}: has {len(label.voxels)} channels. Export one label map, with an id per voxel.")
    ids = align(label, scan, "label")[0]
    if ids.dtype.kind == "f":
        rounded = np.rint(ids)
        if not (np.abs(ids - rounded) < 0.05).all():
            raise InputError(
                f"{label.path}: holds fractions or NaN, not label ids. Resample labels by nearest neighbour."
            )
        ids = rounded
    low, high = int(ids.min()), int(ids.max())
    if low < 0 or high > HIGHEST_ID:
        raise InputError(f"{label.path}: holds the id {low if low < 0 else high}. Use ids from 0 to {HIGHEST_ID}.")
    return ids.astype(np.min_scalar_type(high), copy=False)


def split_cases(cases: list[Case], val_fraction: float, seed: int) -> tuple[list[Case], list[Case]]:
    """Return the training cases and the validation cases."""
    count = max(round(len(cases) * val_fraction), 1) if val_fraction else 0
    if count >= len(cases):
        raise InputError(f"Validation would take all {len(cases)} case(s). Add cases, or set --val_fraction 0.")
    held_out = set(random.Random(seed).sample(range(len(cases)), count))
    return [c for i, c in enumerate(cases) if i not in held_out], [cases[i] for i in sorted(held_out)]
