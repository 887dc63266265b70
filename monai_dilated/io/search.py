"""Finding the scans in files, folders and lists."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from monai_dilated.errors import InputError
from monai_dilated.io.challenges import is_beside_the_point
from monai_dilated.io.dicom import group_series, is_dicom
from monai_dilated.io.naming import join_channels, tell_apart
from monai_dilated.io.records import PREVIEW, PROBABILITIES, RUN_RECORD, read_records
from monai_dilated.io.sources import Source, split_ending
from monai_dilated.io.tables import listed_path, read_lines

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
