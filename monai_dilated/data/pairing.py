"""Pairing two sets of files by case name, never by order."""

import re
from collections import defaultdict
from collections.abc import Sequence

from monai_dilated.errors import InputError
from monai_dilated.io.sources import Source
from monai_dilated.io.tables import folded

IMAGE_WORDS = "images?|imaging|imgs?|volumes?|scans?"
LABEL_WORDS = "segmentations?|segs?|masks?|labels?|gt|truth"
_ROLES = f"{IMAGE_WORDS}|{LABEL_WORDS}|pred|prediction|trans"


def is_label_name(name: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({LABEL_WORDS})(?![a-z])", name.casefold().rpartition("/")[2]))


def case_key(name: str) -> tuple[str, ...]:
    """What is left of a name without the words that tools add for a file's role: `img0001`, `x_seg`, `x/x_trans`."""
    parts = (
        re.sub(rf"^({_ROLES})([-_. ]|(?=\d)|$)|[-_. ]({_ROLES})$|(?<=.)_0000$", "", p) for p in folded(name).split("/")
    )
    return tuple(dict.fromkeys(filter(None, parts)))


def pair_by_name(sources: Sequence[Source], others: Sequence[Source]) -> dict[Source, Source | None]:
    """For each source, the other of the same name; or failing that, the only one of the same `case_key`."""
    by_name, names = {other.name: other for other in others}, {source.name for source in sources}
    claims: dict[tuple, list[Source]] = defaultdict(list)
    offers: dict[tuple, list[Source]] = defaultdict(list)
    for other in others:
        offers[case_key(other.name)] += [] if other.name in names else [other]
    pairs = {source: by_name.get(source.name) for source in sources}
    for source in sources:
        claims[case_key(source.name)] += [] if pairs[source] else [source]
    for key, claimants in claims.items():
        if claimants and offers[key]:
            if len(claimants) > 1 or len(offers[key]) > 1:
                first, second = (claimants if len(claimants) > 1 else offers[key])[:2]
                raise InputError(
                    f"{first.files[0]} and {second.files[0]} seem to be one case. Rename or move one of them."
                )
            pairs[claimants[0]] = offers[key][0]
    return pairs
