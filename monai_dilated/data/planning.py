"""Deriving the plan from the summaries of the cases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monai_dilated.bundle.plan import Intensity, Label, Plan
from monai_dilated.data.audit import CaseSummary, is_ct
from monai_dilated.data.description import Description
from monai_dilated.errors import InputError

_SLICE, _VOLUME = 224, 96**3  # the largest patches that are planned: an edge in 2D, voxels in 3D
_CPU_VOLUME, _CPU_PATCHES = 64 * 64 * 48, 10  # a CPU's patch, and how many of them the median scan may fill
_SMALL_VOLUME = 64  # up to this edge, three halvings are enough
_MUCH_COARSER = 3
_PHOTOGRAPH_STD = 40.0  # stretched to full contrast, a photograph of nearly plain skin would be all noise


@dataclass(frozen=True)
class Choices:
    """What the user has settled. None leaves it to the data."""

    spatial_dims: int
    roi_size: Sequence[int] | None = None
    spacing_mm: Sequence[float] | None = None
    clip: Sequence[float] | None = None
    keep_labels: Sequence[int] | None = None
    merge_labels: Mapping[str, Sequence[int]] | None = None
    on_cpu: bool = False


def derive_plan(summaries: Sequence[CaseSummary], description: Description, choices: Choices) -> Plan:
    labels = _labels(summaries, description.label_names, choices)
    pictures = summaries[0].case.image.format == "picture"
    intensity = _intensity(summaries, is_ct(summaries, description), choices.clip)
    if pictures and not intensity.clip and all(summary.channels == 3 for summary in summaries):
        intensity = Intensity(least_std=_PHOTOGRAPH_STD)
    return Plan(
        channels=max(summary.channels for summary in summaries),
        spacing_mm=tuple(choices.spacing_mm or _spacing(summaries, choices)),
        intensity=intensity,
        labels=labels,
        pictures=pictures,
        ignore_label=description.ignore_label,
    )


def derive_patch(
    summaries: Sequence[CaseSummary], spacing_mm: Sequence[float], spatial_dims: int, on_cpu: bool = False
) -> list[int]:
    """The median scan, in steps that a U-Net can halve, cut down along its longest axis in mm until it fits."""
    shape = np.median([summary.extent_mm for summary in summaries], axis=0) / spacing_mm
    if spatial_dims == 2:
        return [min(math.ceil(max(round(n), 1) / 32) * 32, _SLICE) for n in shape[:2]]
    step = 8 if shape.max() <= _SMALL_VOLUME else 16
    patch = np.ceil(np.maximum(shape.round(), 1) / step).astype(int) * step
    while patch.prod() > (_CPU_VOLUME if on_cpu else _VOLUME):
        patch[np.argmax(patch * np.array(spacing_mm) * (patch > 16))] -= 16
    return patch.tolist()


def is_isotropic(spacing_mm: Sequence[float]) -> bool:
    return max(spacing_mm) < _MUCH_COARSER * min(spacing_mm)


def _spacing(summaries: Sequence[CaseSummary], choices: Choices) -> list[float]:
    """The median. In 2D, coarse enough for the median slice to fit the patch; in 3D, finer on a much coarser axis."""
    spacings = np.array([summary.spacing_mm for summary in summaries])
    spacing = np.median(spacings, axis=0)
    if choices.spatial_dims == 2:
        fitting = np.median([s.extent_mm[:2] for s in summaries], axis=0) / (choices.roi_size or _SLICE)
        spacing[:2] = np.maximum(spacing[:2], fitting.max())
    elif not is_isotropic(spacing.tolist()):
        spacing[spacing.argmax()] = np.percentile(spacings[:, spacing.argmax()], 10)
    if choices.spatial_dims == 3 and choices.on_cpu and not choices.roi_size:
        # At full resolution, a CPU would need hours before a large scan's labels begin to appear.
        extent_mm = np.median([summary.extent_mm for summary in summaries], axis=0)
        while (extent_mm / spacing).prod() > _CPU_PATCHES * _CPU_VOLUME:
            spacing = np.maximum(spacing, 1.02 * spacing.min())
    return [float(f"{value:.4g}") for value in spacing]


def is_coarsened(summaries: Sequence[CaseSummary], spacing_mm: Sequence[float]) -> bool:
    """Whether the network's finest axis is clearly coarser than the median scan's."""
    return min(spacing_mm) > 1.25 * np.median([summary.spacing_mm for summary in summaries], axis=0).min()


def _intensity(summaries: Sequence[CaseSummary], hounsfield: bool, clip: Sequence[float] | None) -> Intensity:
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


def _labels(summaries: Sequence[CaseSummary], names: dict[int, str] | None, choices: Choices) -> tuple[Label, ...]:
    found, merges = {i for summary in summaries for i in summary.volumes_ml}, choices.merge_labels or {}
    merged = [i for ids in merges.values() for i in ids]
    if unknown := {*(choices.keep_labels or ()), *merged} - found - {0}:
        raise InputError(
            f"keep_labels or merge_labels lists the id {min(unknown)}, which no label file holds. Take it out."
        )
    if len(set(merged)) < len(merged) or 0 in merged:
        raise InputError("merge_labels lists an id twice, or lists 0. Give each id to one label.")
    names = names or {0: "background"} | {i: f"label {i}" for i in found}
    kept = {0, *(names if choices.keep_labels is None else choices.keep_labels)} - set(merged)
    groups = sorted([([i], names[i]) for i in kept] + [(sorted(ids), str(name)) for name, ids in merges.items()])
    labels = []
    for ids, name in groups:
        volumes = [float(f"{ml:.4g}") for s in summaries if (ml := sum(s.volumes_ml.get(i, 0) for i in ids))]
        labels.append(Label(ids[0], name, (min(volumes), max(volumes)) if volumes else None, tuple(ids[1:])))
    if not any(label.volume_ml for label in labels):
        raise InputError(f"{summaries[0].case.label.files[0].parent}: all labels are empty. Export them again.")
    return tuple(labels)
