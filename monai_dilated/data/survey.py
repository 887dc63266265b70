"""One pass over the cases, which checks them and derives the plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np

from monai_dilated.bundle.plan import Intensity, Label, Plan
from monai_dilated.data.cases import Case, Description, read_label
from monai_dilated.errors import InputError
from monai_dilated.io.sources import read_scan
from monai_dilated.transforms.intensity import sample_values, why_not_hounsfield

_VALUES_PER_CASE = 20_000


@dataclass(frozen=True)
class CaseSummary:
    case: Case
    channels: int
    spacing_mm: np.ndarray  # along the network's axes
    extent_mm: np.ndarray
    labelled_values: np.ndarray
    not_hounsfield: str | None
    volumes_ml: dict[int, float]


def summarise(case: Case, orientation: str | None) -> CaseSummary:
    scan = read_scan(case.image, orientation)
    label = read_label(case.label, scan, orientation)
    labelled = label.T > 0
    ids, counts = np.unique(label.T[labelled], return_counts=True)
    values = scan.voxels[0].T[labelled]
    values = values[:: max(len(values) // _VALUES_PER_CASE, 1)].astype(np.float32)
    order = np.argsort(nib.io_orientation(scan.affine)[:, 0])
    spacing = nib.affines.voxel_sizes(scan.affine)
    return CaseSummary(
        case=case,
        channels=len(scan.voxels),
        spacing_mm=spacing[order],
        extent_mm=(spacing * scan.shape)[order],
        labelled_values=values[np.isfinite(values)],
        not_hounsfield=why_not_hounsfield(sample_values(scan.voxels[0])),
        volumes_ml=dict(zip(ids.tolist(), (counts * scan.voxel_ml).tolist())),
    )


def derive_plan(
    summaries: Sequence[CaseSummary],
    description: Description,
    roi_size: Sequence[int],
    keep_labels: Sequence[int] | None = None,
    clip: Sequence[float] | None = None,
) -> Plan:
    first = summaries[0]
    pictures = first.case.image.format == "picture"
    for summary in summaries:
        if (summary.case.image.format == "picture") != pictures:
            raise InputError(f"{summary.case.image.files[0]}: pictures and volumes are mixed here. Train on one kind.")
        if summary.channels != first.channels and not pictures:
            raise InputError(
                f"{summary.case.image.files[0]}: has {summary.channels} channels, but {first.case.name} has "
                f"{first.channels}. Give all cases the same channels."
            )
    labels = _labels(summaries, description.label_names, keep_labels)
    intensity = _intensity(summaries, "picture" if pictures else description.modality, clip)
    return Plan(max(s.channels for s in summaries), _spacing(summaries, roi_size), intensity, labels, pictures)


def _spacing(summaries: Sequence[CaseSummary], roi_size: Sequence[int]) -> tuple[float, ...]:
    """The median spacing; for a 2D network, coarse enough that the median slice fits the patch."""
    spacing = np.median([s.spacing_mm for s in summaries], axis=0)
    if len(roi_size) == 2:
        fitting = np.median([s.extent_mm[:2] for s in summaries], axis=0) / roi_size
        spacing[:2] = np.maximum(spacing[:2], fitting.max())
    return tuple(float(f"{value:.4g}") for value in spacing)


def _intensity(summaries: Sequence[CaseSummary], modality: str | None, clip: Sequence[float] | None) -> Intensity:
    odd = [s for s in summaries if s.not_hounsfield]
    hounsfield = modality in (None, "CT") and len(odd) <= len(summaries) / 2 and summaries[0].channels == 1
    if hounsfield and odd:
        raise InputError(
            f"{odd[0].case.image.files[0]}: is not in Hounsfield units as most of the other scans are: "
            f"{odd[0].not_hounsfield}. Use the original scan, or move the case away."
        )
    if not hounsfield and clip is None:
        return Intensity()
    values = np.concatenate([s.labelled_values for s in summaries])
    low, high = np.percentile(values, [0.5, 99.5]) if clip is None else clip
    if clip is None:  # a label of nearly one value, such as bone, would leave a window that hides all around it
        low, high = min(low, np.median(values) - 100), max(high, np.median(values) + 100)
    values = values.clip(low, high)
    mean, std = values.mean(), max(values.std(), (high - low) / 10)
    return Intensity(
        (round(float(low), 3), round(float(high), 3)), round(float(mean), 3), round(float(std), 3), hounsfield
    )


def _labels(
    summaries: Sequence[CaseSummary], names: dict[int, str] | None, keep: Sequence[int] | None
) -> tuple[Label, ...]:
    found = {i for summary in summaries for i in summary.volumes_ml}
    if names is None:
        names = {0: "background"} | {i: f"label {i}" for i in sorted(found)}
    for summary in summaries:
        if unlisted := summary.volumes_ml.keys() - names.keys():
            raise InputError(
                f"{summary.case.label.files[0]}: holds the id {min(unlisted)}, which dataset.json does not list. "
                "Add it to the labels there, or correct the file."
            )
    if keep is not None:
        if unknown := set(keep) - found - {0}:
            raise InputError(f"keep_labels lists the id {min(unknown)}, which no label file holds. Take it out.")
        names = {i: name for i, name in names.items() if i == 0 or i in keep}
    if not found & names.keys():
        raise InputError(f"{summaries[0].case.label.files[0].parent}: all labels are empty. Export them again.")
    volumes = {i: [float(f"{s.volumes_ml[i]:.4g}") for s in summaries if i in s.volumes_ml] for i in names}
    return tuple(
        Label(i, name, (min(volumes[i]), max(volumes[i])) if volumes[i] else None) for i, name in names.items()
    )


def mirrored_classes(labels: Sequence[Label]) -> list[int]:
    """What each class becomes in a left-right mirror, going by "left" and "right", or "L" and "R", in its name."""
    sides = {"left": "right", "right": "left", "l": "r", "r": "l"}
    names = [re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label.name).lower()) for label in labels]
    mirrored: list[int] = []
    for label, words in zip(labels, names):
        other = [sides.get(word, word) for word in words]
        if other not in names or label.name == f"label {label.id}":
            raise InputError(
                f"Mirroring left and right needs to know the other side of {label.name!r}. "
                "Name the labels of both sides in dataset.json, or take 0 out of flip_axes."
            )
        mirrored.append(len(mirrored) if other == words else names.index(other))
    return mirrored
