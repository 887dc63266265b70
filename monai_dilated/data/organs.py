"""What the labels' names tell: sides, and an organ with its lesions."""

import re
from collections.abc import Mapping, Sequence

from monai_dilated.bundle.plan import Label
from monai_dilated.errors import InputError

_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
_LESIONS = {"tumor", "tumour", "cyst", "mass", "masse", "lesion"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def has_no_sides(labels: Sequence[Label]) -> bool:
    """Whether there is one label, which a mirror cannot turn into another."""
    return len(labels) == 2 and _SIDES.keys().isdisjoint(_words(labels[1].name))


def mirrored_classes(labels: Sequence[Label]) -> list[int]:
    """What each class becomes in a left-right mirror, going by "left" and "right", or "L" and "R", in its name."""
    names = [_words(label.name) for label in labels]
    mirrored: list[int] = []
    for label, words in zip(labels, names):
        other = [_SIDES.get(word, word) for word in words]
        if other not in names or (label.name == f"label {label.id}" and len(labels) > 2):
            raise InputError(
                f"Mirroring left and right needs to know the other side of {label.name!r}. "
                "Name the labels of both sides in dataset.json, or take 0 out of flip_axes."
            )
        mirrored.append(len(mirrored) if other == words else names.index(other))
    return mirrored


def organ_ids(names: Mapping[int, str], organ: str) -> tuple[list[int], list[int]]:
    """The labels named after an organ, and its lesions: "tumour" and "kidney cyst" count, "liver tumour" does not."""
    own, lesions, wanted = [], [], {word.removesuffix("s") for word in _words(organ)}
    for i, name in names.items():
        words = {word if word in _LESIONS else word.removesuffix("s") for word in _words(name)} - _SIDES.keys()
        if words & _LESIONS and words - _LESIONS <= wanted | ({"renal"} if "kidney" in wanted else set()):
            lesions.append(i)
        elif words == wanted:
            own.append(i)
    return own, lesions if own else []


def organ_regions(names: Mapping[int, str], organ: str) -> dict[str, list[int]]:
    """The nested regions of the KiTS challenges."""
    own, lesions = organ_ids(names, organ)
    masses = " and ".join(names[i] for i in lesions)
    return ({f"{organ} with {masses}": own + lesions} if lesions else {}) | ({masses: lesions} if lesions[1:] else {})
