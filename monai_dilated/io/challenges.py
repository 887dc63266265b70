"""The folder and file names of the KiTS and ISIC challenges."""

import re
from collections.abc import Sequence
from pathlib import Path

from monai_dilated.io.sources import Source

_KITS_NAMES = {0: "background", 1: "kidney", 2: "tumour", 3: "cyst"}
_KITS_CASE, _KITS_SCAN, _KITS_LABEL = r"case_\d{5}", "imaging.nii.gz", "segmentation.nii.gz"
_KITS19_TESTS = range(210, 300)


def is_beside_the_point(path: Path, with_masks: bool) -> bool:
    """KiTS keeps each annotator's masks beside a scan, and ISIC 2017 a picture of superpixels."""
    if path.name in (_KITS_LABEL, "instances") and re.fullmatch(_KITS_CASE, path.parent.name):
        return path.name == "instances" or (not with_masks and path.with_name(_KITS_SCAN).is_file())
    return bool(re.fullmatch(r"ISIC_\d+_superpixels\.png", path.name))


def known_names(labels: Sequence[Source], organ: object) -> dict[int, str]:
    """The names of the ids, if the kidney is asked for and these are KiTS's label files. They come with no names."""
    files = [label.files[0] for label in labels]
    is_kits = all(re.fullmatch(_KITS_CASE, file.parent.name) and file.name == _KITS_LABEL for file in files)
    return _KITS_NAMES if organ == "kidney" and is_kits else {}


def is_kits19_test(scan: Source) -> bool:
    """KiTS19 has its unlabelled test scans in one folder with the rest. Later sets have labels for these numbers."""
    file = scan.files[0]
    return (
        file.name == _KITS_SCAN
        and file.parent.name in {f"case_{n:05}" for n in _KITS19_TESTS}
        and not any((file.parents[1] / f"case_{n:05}" / _KITS_LABEL).exists() for n in _KITS19_TESTS)
    )


def isic_folders(split_words: str) -> tuple[str, str]:
    """Patterns for the lower-case names of a split's pictures, and of its lesion masks (task or part 1)."""
    start = rf"is(ic|bi)(?=.*_({split_words})_)"
    return rf"{start}(?!.*(task|part)[23]).*_(input|data)", rf"{start}.*(task|part)1(_.*)?_groundtruth"
