"""What a data set says of itself in `dataset.json`: label names, the ignore label and the modality."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_dilated.bundle.config import read_json
from monai_dilated.errors import InputError
from monai_dilated.io.tables import folded

HIGHEST_ID = 2**16 - 1


@dataclass(frozen=True)
class Description:
    label_names: dict[int, str] | None = None
    modality: str | None = None
    ignore_label: int | None = None  # marks voxels that were not annotated


def modality_of(text: object) -> str | None:
    """Any name of a CT, such as `ct (portal)` or `CECT`, becomes `CT`."""
    name = folded(str(text or "")).upper()
    return "CT" if re.search(r"(?<![A-Z])(CE|NC)?CTA?(?![A-Z])", name) else name or None


def lower_keys(content: Any, origin: Path | str) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise InputError(f'{origin}: must hold entries in braces, such as {{"labels": {{"1": "liver"}}}}.')
    return {str(key).strip().lower(): value for key, value in content.items()}


def read_description(path: Path, labels: Any = None) -> Description:
    """`labels`, the user's option, takes the place of the file's: it is another such file, or its `labels` entry."""
    entries, origin = lower_keys(read_json(path), path) if path.is_file() else {}, str(path)
    if isinstance(labels, (str, Path)):
        origin, other = str(labels), lower_keys(read_json(Path(labels)), labels)
        entries["labels"] = other.get("labels", other)
    elif labels is not None:
        origin, entries["labels"] = "--labels", labels
    modality = entries.get("modality", entries.get("channel_names"))
    if isinstance(modality, (dict, list)):
        modality = next(iter(modality.values() if isinstance(modality, dict) else modality), None)
    modality = modality_of(modality)
    if "labels" not in entries:
        return Description(modality=modality)
    names = _label_names(origin, entries["labels"])
    ignore = next((i for i, name in names.items() if i and name.lower() == "ignore"), None)
    return Description({i: name for i, name in names.items() if i != ignore}, modality, ignore)


def _label_names(origin: str, labels: object) -> dict[int, str]:
    """The Decathlon's `"1": "liver"` or nnU-Net's `"liver": 1`."""
    cure = 'Write each label as "1": "liver" or as "liver": 1.'
    if not isinstance(labels, dict):
        raise InputError(f"{origin}: its labels are not in braces. {cure}")
    names: dict[int, str] = {}
    for key, value in labels.items():
        number, name = (key, value) if isinstance(value, str) and _is_id(key) else (value, key)
        if not _is_id(number):
            raise InputError(f"{origin}: the label {key!r}: {value!r} has no id from 0 to {HIGHEST_ID}. {cure}")
        if int(float(number)) in names:
            raise InputError(f"{origin}: two labels have the id {number}. Give each its own.")
        names[int(float(number))] = str(name).strip()
    return dict(sorted(({0: "background"} | names).items()))


def _is_id(value: object) -> bool:
    return bool(re.fullmatch(r"\s*\d+(\.0*)?\s*", str(value))) and float(str(value)) <= HIGHEST_ID
