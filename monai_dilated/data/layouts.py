"""Finding the labelled cases of a data set in its folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from monai_dilated.data.cases import Case
from monai_dilated.data.pairing import IMAGE_WORDS, LABEL_WORDS, is_label_name, pair_by_name
from monai_dilated.errors import InputError
from monai_dilated.io.search import find_sources, join_channels
from monai_dilated.io.sources import Source

SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


@dataclass
class Listing:
    """A data set as found, before any scan is read."""

    description: Path  # where its dataset.json is, or would be
    cases: list[Case] = field(default_factory=list)
    tests: list[tuple[Source, str | None]] = field(default_factory=list)  # each test scan and its patient
    problems: list[str] = field(default_factory=list)


def list_folder(folder: Path) -> Listing:
    """Folders of scans and of labels side by side; or a folder for each case; or all files in one."""
    listing = Listing(folder / "dataset.json")
    parts = {split: _child(folder, "|".join(words)) for split, words in SPLIT_WORDS.items()}
    if parts["train"] is None:
        images, labels = _scans_and_labels(folder)
        _pair(listing, images, labels, split=None)
        test_scans = _child(folder, rf"({IMAGE_WORDS})ts")
    else:
        _pair(listing, *_scans_and_labels(parts["train"]), split="train" if parts["validation"] else None)
        if parts["validation"]:
            prefix = parts["validation"].name
            images, labels = (
                [replace(s, name=f"{prefix}/{s.name}") for s in side] for side in _scans_and_labels(parts["validation"])
            )
            _pair(listing, images, labels, split="validation")
        test_scans = parts["test"] and (_child(parts["test"], IMAGE_WORDS) or parts["test"])
    if test_scans:
        with suppress(InputError):  # it is empty; training needs none
            listing.tests = [(source, None) for source in find_sources([test_scans]) if not is_label_name(source.name)]
    return listing


def _child(folder: Path, pattern: str) -> Path | None:
    return next((p for p in sorted(folder.iterdir()) if p.is_dir() and re.fullmatch(pattern, p.name.lower())), None)


def _scans_and_labels(folder: Path) -> tuple[list[Source], list[Source]]:
    scans, labels = (_child(folder, rf"({words})tr") or _child(folder, words) for words in (IMAGE_WORDS, LABEL_WORDS))
    if scans and labels:
        return find_sources([scans], joined=False), find_sources([labels], joined=False, with_masks=True)
    if scans:
        raise InputError(f"{folder}: has {scans.name} but no labelsTr folder, nor one named labels or masks. Add it.")
    found = find_sources([folder], joined=False, with_masks=True)
    if not any(is_label_name(source.name) for source in found):
        raise InputError(
            f"{folder}: no label file was found. Put scans in imagesTr and labels, named alike, in labelsTr."
        )
    return [s for s in found if not is_label_name(s.name)], [s for s in found if is_label_name(s.name)]


def _pair(listing: Listing, images: Sequence[Source], labels: Sequence[Source], split: str | None) -> None:
    if not {s.name for s in images} & {s.name for s in labels}:  # else `_0000` is the number of a case
        images = join_channels(images)
    pairs = pair_by_name(images, labels)
    spare = set(labels) - set(pairs.values())
    # Whatever their names, the only scan and the only label in a folder belong together.
    neighbours: dict[Path, list[Source]] = defaultdict(list)
    for source in (*images, *labels):
        neighbours[source.home].append(source)
    for image, label in (group for group in neighbours.values() if len(group) == 2):
        if pairs.get(image, label) is None and label in spare:
            pairs[image] = label
            spare.remove(label)
    listing.cases += [Case(image, label, split=split) for image, label in pairs.items() if label is not None]
    cure = "of the same name. Add it, or move this file away."
    listing.problems += [f"{image.files[0]}: has no label {cure}" for image, label in pairs.items() if label is None]
    listing.problems += [f"{label.files[0]}: has no scan {cure}" for label in labels if label in spare]
