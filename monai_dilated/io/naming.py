"""Giving each scan a name of its own."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from monai_dilated.io.sources import Source, split_ending

_MOST_CHANNELS = 8  # more files named _0000, _0001, ... are numbered cases


def join_channels(sources: Sequence[Source]) -> list[Source]:
    """nnU-Net's naming: `x_0000`, `x_0001` are the channels of the case `x`."""
    groups = defaultdict(list)
    for source in sorted(sources, key=lambda source: source.name):
        groups[re.sub(r"(?<=[^/])_\d{4}$", "", source.name), source.format].append(source)
    joined = []
    for (name, kind), group in groups.items():
        if len(group) <= _MOST_CHANNELS and all(s.name == f"{name}_{i:04}" for i, s in enumerate(group)):
            group = [Source(name, tuple(s.files[0] for s in group), kind)]
        joined += group
    return joined


def tell_apart(sources: list[Source]) -> list[Source]:
    """Names that collide, even by letter case alone, get their folders, then their endings, then numbers."""

    def by_folder(source: Source, rivals: list[Source]) -> str:
        common = os.path.commonpath([rival.home for rival in rivals])
        return str(PurePosixPath(*source.home.relative_to(common).parts, PurePosixPath(source.name).name))

    def by_ending(source: Source, rivals: list[Source]) -> str:
        endings = [_ending(s) for s in (source, *rivals)]
        return f"{source.name}_{endings[0]}" if len(set(endings)) > 1 else source.name

    def by_number(source: Source, rivals: list[Source]) -> str:
        return f"{source.name}_{rivals.index(source) + 1}"

    steps: list[Callable[[Source, list[Source]], str]] = [by_folder, by_ending]
    while True:
        groups = defaultdict(list)
        for source in sources:
            groups[source.name.casefold()].append(source)
        if len(groups) == len(sources):
            return sorted(sources, key=lambda source: source.name)
        rename = steps.pop(0) if steps else by_number
        if rename is by_folder:  # those that differ in nothing else would lose their place in the tree
            groups = {key: group for key, group in groups.items() if len({s.home for s in group}) > 1}  # type: ignore[assignment]
        rivals = [groups.get(source.name.casefold(), []) for source in sources]
        sources = [replace(s, name=rename(s, group)) if len(group) > 1 else s for s, group in zip(sources, rivals)]


def _ending(source: Source) -> str:
    file = source.files[0]
    return (
        "dicom" if source.format == "dicom" else file.name[len(split_ending(file)[0]) + 1 :].replace(".", "_").lower()
    )
