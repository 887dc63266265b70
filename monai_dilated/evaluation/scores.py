"""Scoring a set of masks against their label files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from monai_dilated.bundle.plan import Plan
from monai_dilated.data.cases import label_ids_of, read_label
from monai_dilated.data.description import HIGHEST_ID
from monai_dilated.evaluation.metrics import Geometry, count_scores, score_labels
from monai_dilated.io.scan import Scan
from monai_dilated.io.sources import Source, read_scan


@dataclass(frozen=True)
class Pair:
    truth: Source
    mask: Source | None  # None counts as an empty mask
    scan: Source | None = None  # for pictures of the case

    def read(self, rules: "Rules") -> tuple[Scan, np.ndarray, np.ndarray]:
        """The label file, and the ids of the mask and of the truth on its grid."""
        file = read_scan(self.truth, rules.orientation, is_label=True)
        truth = np.asfortranarray(label_ids_of(file, file))
        mask = np.zeros_like(truth) if self.mask is None else read_label(self.mask, file, rules.orientation)
        return file, *rules.apply(np.asfortranarray(mask), truth)


@dataclass(frozen=True)
class Rules:
    names: Mapping[int, str] = field(default_factory=dict)
    only_named: bool = False  # score no other id, as for a model that learned some of the labels
    regions: Mapping[str, Sequence[int]] = field(default_factory=dict)
    tolerance_mm: float = 1.0
    protocol: str | None = None
    seed: int = 0
    orientation: str | None = None
    merged: Mapping[int, int] = field(default_factory=dict)  # ids in the files that count as others
    ignore_label: int | None = None

    @classmethod
    def of_plan(cls, plan: Plan, **others: Any) -> "Rules":
        """Score what a model learned, as it learned it."""
        names = {label.id: label.name for label in plan.labels}
        merged = {other: label.id for label in plan.labels for other in label.merged_ids}
        return cls(names, only_named=True, merged=merged, ignore_label=plan.ignore_label, **others)

    def apply(self, mask: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Merge ids, and blank in both whatever was not annotated."""
        if self.ignore_label is not None:
            annotated = truth != self.ignore_label
            mask, truth = mask * annotated, truth * annotated
        if self.merged:
            ids = np.arange(HIGHEST_ID + 1, dtype=np.uint16)
            ids[list(self.merged)] = list(self.merged.values())
            mask, truth = ids[mask.T].T, ids[truth.T].T
        return mask, truth


@dataclass(frozen=True)
class Target:
    """A label, or a union of labels."""

    name: str
    ids: tuple[int, ...]
    is_union: bool = False

    @property
    def label(self) -> int | str:
        return "+".join(map(str, self.ids)) if self.is_union else self.ids[0]


class Scores:
    """The metrics of every pair."""

    def __init__(self, pairs: Sequence[Pair], rules: Rules) -> None:
        self.pairs, self.has_pictures = pairs, any(pair.truth.format == "picture" for pair in pairs)
        self._cases = [_score_case(pair, rules) for pair in tqdm(pairs, "Scoring", leave=False, disable=None)]
        self.ids = {key for _, rows in self._cases for key in rows if isinstance(key, int)}

    def row(self, case: int, target: Target) -> dict[str, Any]:
        geometry, rows = self._cases[case]
        row = rows.get(target.name if target.is_union else target.ids[0]) or count_scores(0, 0, 0, geometry)
        if self.pairs[case].mask is None and row["status"] == "missed":
            row = row | {"status": "no mask"}
        if self.has_pictures:  # they have no size in the world, so their distances are in pixels
            row = row | {key: np.nan for key in row if key.endswith("_ml")}
        return row

    def table(self, column: str, targets: Sequence[Target]) -> np.ndarray:
        """`(cases, targets)`."""
        return np.array([[self.row(case, target)[column] for target in targets] for case in range(len(self.pairs))])


def _score_case(pair: Pair, rules: Rules) -> tuple[Geometry, dict[int | str, dict[str, Any]]]:
    file, mask, truth = pair.read(rules)
    geometry = Geometry(file.shape, file.affine[:3, :3])
    rows: dict[Any, Any] = score_labels(mask, truth, geometry, rules.tolerance_mm, rules.protocol == "synapse")
    for name, ids in rules.regions.items():
        member = np.isin(np.arange(HIGHEST_ID + 1), ids).view(np.uint8)
        rows[name] = score_labels(member[mask.T].T, member[truth.T].T, geometry, rules.tolerance_mm).get(1)
    return geometry, rows
