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
from monai_dilated.io.challenges import is_kits19_test, isic_folders
from monai_dilated.io.naming import join_channels
from monai_dilated.io.search import find_sources
from monai_dilated.io.sources import Source

SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_Sides = tuple[list[Source], list[Source]]  # scans, labels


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
    validation = _split_part(folder, "validation")
    _pair(listing, *(_split_part(folder, "train") or _scans_and_labels(folder)), split="train" if validation else None)
    if validation:
        _pair(listing, *validation, split="validation")
    words = "|".join(SPLIT_WORDS["test"])
    if tests := _child(folder, rf"({IMAGE_WORDS})ts|{words}|{isic_folders(words)[0]}"):
        with suppress(InputError):  # it is empty; training needs none
            found = find_sources([_child(tests, IMAGE_WORDS) or tests])
            listing.tests += [(source, None) for source in found if not is_label_name(source.name)]
    return listing


def _split_part(folder: Path, split: str) -> _Sides | None:
    """The scans and labels in a folder named after a split, if there is one for training; or in ISIC's two."""
    words, training = ("|".join(SPLIT_WORDS[name]) for name in (split, "train"))
    scans, labels = (_child(folder, pattern) for pattern in isic_folders(words))
    if scans and labels:
        sides = _in_two_folders(scans, labels)
    elif (scans := _child(folder, words)) and _child(folder, training):
        sides = _scans_and_labels(scans)
    else:
        return None
    prefix = "" if split == "train" else f"{scans.name}/"
    images, masks = ([replace(source, name=prefix + source.name) for source in side] for side in sides)
    return images, masks


def _in_two_folders(scans: Path, labels: Path) -> _Sides:
    return find_sources([scans], joined=False), find_sources([labels], joined=False, with_masks=True)


def _child(folder: Path, pattern: str) -> Path | None:
    return next((p for p in sorted(folder.iterdir()) if p.is_dir() and re.fullmatch(pattern, p.name.lower())), None)


def _scans_and_labels(folder: Path) -> _Sides:
    scans, labels = (_child(folder, rf"({words})tr") or _child(folder, words) for words in (IMAGE_WORDS, LABEL_WORDS))
    if scans and labels:
        return _in_two_folders(scans, labels)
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
    for image in (image for image, label in pairs.items() if label is None):
        if is_kits19_test(image):
            listing.tests.append((image, None))
        else:
            listing.problems.append(f"{image.files[0]}: has no label {cure}")
    listing.problems += [f"{label.files[0]}: has no scan {cure}" for label in labels if label in spare]
