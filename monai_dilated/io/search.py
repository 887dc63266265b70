"""Finding the scans in files, folders and lists, and giving each a name of its own."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from monai_dilated.errors import InputError
from monai_dilated.io.challenges import is_beside_the_point
from monai_dilated.io.dicom import group_series, is_dicom
from monai_dilated.io.records import PREVIEW, PROBABILITIES, RUN_RECORD, read_records
from monai_dilated.io.sources import Source, split_ending
from monai_dilated.io.tables import listed_path, read_lines

_MOST_CHANNELS = 8  # more files named _0000, _0001, ... are numbered cases
_KNOWN = "NIfTI, NRRD, MHA, DICOM or a picture"


def find_sources(paths: Sequence[Path], joined: bool = True, with_masks: bool = False) -> list[Source]:
    """The scans in `paths`: files, folders (searched in depth) and .txt lists of those.

    Masks that we wrote into a folder are passed over, unless `with_masks`. For `joined`, see `join_channels`.
    """
    folders: dict[tuple[Path, Path], list[Path]] = defaultdict(list)  # (root, folder) -> files
    seen: set[Path] = set()
    for path in (Path(os.path.abspath(entry)) for given in paths for entry in _expand(given)):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        if path.is_file() and split_ending(path)[1] is None and not is_dicom(path):
            raise InputError(f"{path}: is not {_KNOWN}. Convert it to NIfTI.")
        root = path if path.is_dir() else path.parent
        for file in _walk(path, seen, with_masks) if path.is_dir() else [path]:
            folders[root, file.parent].append(file)
    found = [source for (root, folder), files in folders.items() for source in _in_folder(root, folder, files, joined)]
    if not found:
        raise InputError(f"{', '.join(map(str, paths))}: holds no scan. Give {_KNOWN}, or a folder of them.")
    return tell_apart(list({source.files: source for source in found}.values()))


def source_of(path: Path) -> Source:
    """The one scan that a path stands for."""
    first, *others = find_sources([path])
    if others:
        raise InputError(f"{path}: holds {len(others) + 1} scans where one is expected. Give one, or an output folder.")
    return first


def _expand(path: Path) -> list[Path]:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return [path]
    listed = []
    for number, line in enumerate(read_lines(path), start=1):
        text = line.strip().strip("\"'")
        if text and os.path.exists(entry := listed_path(path.parent, text)):
            listed.append(entry)
        elif text and not text.startswith("#"):
            raise InputError(f"{path}: line {number} is {text!r}, which does not exist. Write one path on each line.")
    return listed


def _walk(folder: Path, seen: set[Path], with_masks: bool) -> Iterator[Path]:
    """Links are followed, each folder once. A broken link is kept, so that it fails by name."""
    seen.add(folder.resolve())
    if not with_masks:
        seen.update((folder / record["file"]).resolve() for record in read_records(folder))
    for path in sorted(folder.iterdir()):
        is_litter = path.name.startswith(".") or path.name == "__MACOSX" or path.name.endswith((PREVIEW, PROBABILITIES))
        is_run = (path / RUN_RECORD).is_file()  # its masks and pictures are no scans
        if not (is_litter or is_run or is_beside_the_point(path, with_masks)) and path.resolve() not in seen:
            yield from _walk(path, seen, with_masks) if path.is_dir() else [path]


def _in_folder(root: Path, folder: Path, files: list[Path], joined: bool) -> list[Source]:
    place, plain, slices = PurePosixPath(*folder.relative_to(root).parts), [], []
    for file in dict.fromkeys(files):
        stem, kind = split_ending(file)
        if kind is not None:
            plain.append(Source(str(place / stem), (file,), kind))
        elif file.is_file() and is_dicom(file):
            slices.append(file)
    series, name = group_series(slices), str(place) if place.parts else folder.name
    named = [
        Source(f"{name}_series{number}" if len(series) > 1 else name, tuple(part), "dicom") for number, part in series
    ]
    return (join_channels(plain) if joined else plain) + named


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
