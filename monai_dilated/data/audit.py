"""One pass over the cases, which finds every problem and summarises each case for the plan."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import nibabel as nib
import numpy as np

from monai_dilated.data.cases import Case, read_label
from monai_dilated.data.description import Description
from monai_dilated.data.layouts import Listing
from monai_dilated.errors import InputError, describe
from monai_dilated.io.scan import Scan
from monai_dilated.io.sources import Source, read_scan
from monai_dilated.shards import Shard
from monai_dilated.transforms.grid import upright, upright_order
from monai_dilated.transforms.intensity import sample_values, why_not_hounsfield

_VALUES_PER_CASE = 10_000
_Place = tuple[Source, str | None, str | None, str]  # a scan, its patient, its digest and its split


@dataclass(frozen=True)
class CaseSummary:
    case: Case
    channels: int
    spacing_mm: np.ndarray  # along the network's axes
    extent_mm: np.ndarray
    labelled_values: np.ndarray
    not_hounsfield: str | None
    volumes_ml: dict[int, float]
    scan_digest: str
    label_digest: str


def audit(
    listing: Listing, description: Description, orientation: str | None, shard: Shard, read_tests: bool = False
) -> list[CaseSummary]:
    """Summarise all cases, or raise an error that lists every problem."""
    found = shard.map(partial(_summarise, description=description, orientation=orientation), listing.cases, "Checking")
    summaries = [item for item in found if isinstance(item, CaseSummary)]
    problems = [*listing.problems, *(item for item in found if isinstance(item, str))]
    problems += _unlike_the_others(summaries, description)

    # What must not stand in two splits: a patient, and a scan under any name.
    places: list[_Place] = [(s.case.image, s.case.patient, s.scan_digest, _split_of(s.case)) for s in summaries]
    for source, patient in listing.tests:
        try:
            digest = _scan_digest(read_scan(source, orientation)) if read_tests else None
            places.append((source, patient, digest, "test"))
        except (InputError, OSError) as error:
            problems.append(describe(error))
    problems += _leaks(places)
    if problems:
        raise InputError.of_several(problems)
    return summaries


def is_ct(summaries: Sequence[CaseSummary], description: Description) -> bool:
    """Whether most scans are one channel of Hounsfield units, and nothing says otherwise."""
    plausible = [s.channels == 1 and not s.not_hounsfield and s.case.image.format != "picture" for s in summaries]
    return description.modality in (None, "CT") and sum(plausible) >= len(plausible) / 2


def _summarise(case: Case, description: Description, orientation: str | None) -> CaseSummary | str:
    try:
        scan = read_scan(case.image, orientation)
        label = read_label(case.label, scan, orientation)
    except (InputError, OSError) as error:
        return describe(error)
    labelled = (label.T > 0) & (description.ignore_label != label.T)
    ids, counts = np.unique(label.T[labelled], return_counts=True)
    values = scan.voxels[0].T[labelled]
    values = values[:: max(len(values) // _VALUES_PER_CASE, 1)].astype(np.float32)
    order, spacing = upright_order(scan.affine), nib.affines.voxel_sizes(scan.affine)
    return CaseSummary(
        case=case,
        channels=len(scan.voxels),
        spacing_mm=spacing[order],
        extent_mm=(spacing * scan.shape)[order],
        labelled_values=values[np.isfinite(values)],
        not_hounsfield=why_not_hounsfield(sample_values(scan.voxels[0])),
        volumes_ml=dict(zip(ids.tolist(), (counts * scan.voxel_ml).tolist())),
        scan_digest=_scan_digest(scan),
        label_digest=_digest(scan, label[None], np.uint16),
    )


def _scan_digest(scan: Scan) -> str:
    return _digest(scan, scan.voxels, np.float32)


def _digest(scan: Scan, voxels: np.ndarray, dtype: type) -> str:
    """The same for the same values, in any file format, data type and axis order."""
    digest = hashlib.sha256()
    for plane in upright(voxels, scan.affine).T:
        digest.update(np.ascontiguousarray(plane, dtype).data)
    return digest.hexdigest()


def _unlike_the_others(summaries: Sequence[CaseSummary], description: Description) -> list[str]:
    def kind(summary: CaseSummary) -> str:
        return "a picture" if summary.case.image.format == "picture" else f"a volume of {summary.channels} channel(s)"

    problems, kinds, must_be_ct = [], Counter(map(kind, summaries)), is_ct(summaries, description)
    for summary in summaries:
        scan, label, usual = summary.case.image.files[0], summary.case.label.files[0], kinds.most_common(1)[0][0]
        if kind(summary) != usual:
            problems.append(f"{scan}: is {kind(summary)}, and most cases are {usual}. Train on one kind.")
        elif must_be_ct and summary.not_hounsfield:
            problems.append(
                f"{scan}: is not in Hounsfield units as most of the other scans are: {summary.not_hounsfield}. "
                "Use the original scan, or move the case away."
            )
        if description.label_names and (unlisted := summary.volumes_ml.keys() - description.label_names.keys()):
            problems.append(
                f"{label}: holds the id {min(unlisted)}, which the list of labels lacks. Add it to the list, correct "
                f"the file, or if it marks what was not annotated, give --ignore_label {min(unlisted)}."
            )
    return problems


def _split_of(case: Case) -> str:
    return case.split if case.split == "validation" else "train" if case.fold is None else f"fold {case.fold}"


def _leaks(places: Sequence[_Place]) -> list[str]:
    groups: dict[tuple, dict[str, Source]] = defaultdict(dict)
    for source, patient, digest, split in places:
        for key in (
            ("are of one patient", patient),
            ("are the same scan", digest),
            ("are one file", source.files),
        ):
            if key[1] is not None:
                groups[key].setdefault(split, source)
    leaks = {tuple(group.items())[:2]: cause for (cause, _), group in groups.items() if len(group) > 1}
    return [
        f"{a.files[0]} ({first}) and {b.files[0]} ({second}) {cause}. Keep them in one split."
        for ((first, a), (second, b)), cause in leaks.items()
    ]
