"""Finding the labelled cases of a data set: from a CSV file, a MONAI datalist, or its folders."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_dilated.bundle.config import read_json
from monai_dilated.data.cases import Case
from monai_dilated.data.description import lower_keys
from monai_dilated.data.layouts import SPLIT_WORDS, Listing, list_folder
from monai_dilated.data.patients import with_patients
from monai_dilated.errors import InputError, describe
from monai_dilated.io.naming import tell_apart
from monai_dilated.io.search import source_of
from monai_dilated.io.sources import Source
from monai_dilated.io.tables import column_name, folded, listed_path, read_csv

_SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in words}


def list_cases(path: Path) -> Listing:
    if path.is_dir():
        own = path / "dataset.json"
        has_split = own.is_file() and isinstance(lower_keys(read_json(own), own).get("validation"), list)
        if has_split:
            return _list_rows(own, _datalist_rows(own), own)
        return with_patients(list_folder(path), path / "cases.csv")
    if not path.is_file():
        raise InputError(f"{path}: no such folder or file. Give the folder of the scans and labels, or a list of them.")
    if path.suffix.lower() == ".json":
        return _list_rows(path, _datalist_rows(path), description=path)
    rows = read_csv(path, ("image", "label"), optional=("patient", "split", "fold"))
    return _list_rows(path, [row for row in rows if any(row.values())], description=path.parent / "dataset.json")


def _datalist_rows(path: Path) -> list[dict[str, Any]]:
    def fields(entry: Any) -> dict[str, Any]:
        return {column_name(key): value for key, value in reversed(lower_keys(entry, path).items())}

    return [
        fields({"image": entry} if isinstance(entry, str) else entry) | {"split": key}
        for key, entries in lower_keys(read_json(path), path).items()
        if key in _SPLITS and isinstance(entries, list)
        for entry in entries
    ]


def _list_rows(path: Path, rows: list[dict[str, Any]], description: Path) -> Listing:
    listing = Listing(description)
    for row in rows:
        patient, split, fold = (
            "" if row.get(key) is None else folded(str(row[key])) for key in ("patient", "split", "fold")
        )
        try:
            if split and split not in _SPLITS:
                raise InputError(
                    f"{path}: the split of {row.get('image')} is {split!r}. Write train, validation or test."
                )
            if fold and not re.fullmatch(r"\d+(\.0*)?(e\+?0+)?", fold):
                raise InputError(f"{path}: the fold of {row.get('image')} is {fold!r}. Write a whole number.")
            if _SPLITS.get(split) == "test":
                with suppress(InputError):  # training needs no test scan
                    listing.tests.append((_source(path, row, "image"), patient or None))
                continue
            image, label = (_source(path, row, key) for key in ("image", "label"))
            listing.cases.append(
                Case(image, label, patient or None, _SPLITS.get(split), int(float(fold)) if fold else None)
            )
        except InputError as error:
            listing.problems.append(describe(error))
    seen: set[tuple[Path, ...]] = set()
    for case in listing.cases:
        if case.image.files in seen:
            listing.problems.append(f"{path}: lists {case.image.files[0]} twice. Keep one row for each scan.")
        seen.add(case.image.files)
    if not listing.cases and not listing.problems:
        raise InputError(f"{path}: lists no training case. Add the image and the label of each.")
    if len(seen) == len(listing.cases):
        names = {source.files: source for source in tell_apart([case.image for case in listing.cases])}
        listing.cases = sorted(
            (replace(case, image=names[case.image.files]) for case in listing.cases), key=lambda c: c.name
        )
    return listing


def _source(path: Path, row: dict[str, Any], key: str) -> Source:
    """Paths count from the list's folder. A list of paths is the channels of one scan."""
    value = row.get(key)
    if not value:
        raise InputError(
            f"{path}: {row.get('image') or row.get('label')} has no {key}. Fill it in, or take the case out."
        )
    items = value if isinstance(value, list) else [value]
    first, *others = (source_of(listed_path(path.parent, str(item))) for item in items)
    return replace(first, files=first.files + tuple(other.files[0] for other in others))
