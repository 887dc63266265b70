"""Splitting cases into training and validation. A patient, and copies of one scan, stay on one side."""

import random
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from monai_dilated.data.audit import CaseSummary
from monai_dilated.data.cases import Case
from monai_dilated.errors import InputError


def count_folds(cases: Sequence[Case], folds: int) -> int:
    """The folds that the cases name, if they do."""
    return max((case.fold + 1 for case in cases if case.fold is not None), default=folds)


def split_cases(
    summaries: Sequence[CaseSummary], val_fraction: float, fold: int | None, folds: int, seed: int
) -> tuple[list[Case], list[Case]]:
    """The training cases and the validation cases: as the user gave them, or by fold, or by fraction."""
    cases, groups = [summary.case for summary in summaries], _groups(summaries)
    order = random.Random(seed).sample(sorted(set(groups)), len(set(groups)))
    if any(case.split == "validation" for case in cases):
        if fold is not None:
            raise InputError("The data set names its own validation cases. Leave --fold out.")
        held_out = [case.split == "validation" for case in cases]
    elif fold is not None and fold >= count_folds(cases, folds):
        raise InputError(f"--fold must be below {count_folds(cases, folds)}, the number of folds, got {fold}.")
    elif any(case.fold is not None for case in cases):
        held_out = [case.fold == (fold or 0) for case in cases]
    elif fold is not None:
        if len(order) < folds:
            raise InputError(f"{folds} folds need {folds} patients, and there are {len(order)}. Lower --folds.")
        held_out = [order.index(group) % folds == fold for group in groups]
    else:
        chosen = set(order[: max(round(len(order) * val_fraction), 1) if val_fraction else 0])
        held_out = [group in chosen for group in groups]
    if all(held_out):
        raise InputError(f"Validation would take all {len(cases)} case(s). Add patients, or set --val_fraction 0.")
    if fold is not None and not any(held_out):
        raise InputError(f"No case is in fold {fold}. Number the folds from 0.")
    return [c for c, out in zip(cases, held_out) if not out], [c for c, out in zip(cases, held_out) if out]


def _groups(summaries: Sequence[CaseSummary]) -> list[int]:
    """A number for each case, shared by all that are linked through a patient or the same voxels."""
    first: dict[tuple, int] = {}
    keys = [(("patient", s.case.patient or i), ("scan", s.scan_digest)) for i, s in enumerate(summaries)]
    one, other = np.array([(i, first.setdefault(key, i)) for i, pair in enumerate(keys) for key in pair]).T
    links = coo_array((np.ones(len(one)), (one, other)), (len(keys),) * 2)
    return connected_components(links, directed=False)[1].tolist()
