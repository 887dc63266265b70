"""The tables of an evaluation."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from monai_dilated.errors import InputError
from monai_dilated.evaluation.metrics import COLUMNS, LESIONS, MEANS
from monai_dilated.evaluation.protocols import PROTOCOLS
from monai_dilated.evaluation.scores import Rules, Scores, Target
from monai_dilated.evaluation.statistics import Patients

Rows = list[dict[str, Any]]
ALL = "all"


class Results:
    """`other` is a second model's scores on the same cases."""

    def __init__(self, scores: Scores, rules: Rules, patients: Sequence[str], other: Scores | None = None) -> None:
        self.scores, self.rules, self.other, self.patient_of_case = scores, rules, other, patients
        self.patients = Patients(patients, rules.seed)
        found = set() if rules.only_named else scores.ids | (other.ids if other else set())
        self.labels = [Target(rules.names.get(i, f"label {i}"), (i,)) for i in sorted({*rules.names, *found} - {0})]
        self.targets = self.labels + [Target(name, tuple(ids), is_union=True) for name, ids in rules.regions.items()]
        if not scores.ids & {target.ids[0] for target in self.labels}:
            raise InputError(
                f"{scores.pairs[0].truth.files[0].parent}: holds none of the labels to score. Check the folder."
            )

    def tables(self) -> dict[str, Rows]:
        """By the name of their CSV file."""
        tables = {"cases": self.cases, "summary": self.summary}
        if self.other is not None:
            tables["comparison"] = self.comparison
        if self.rules.protocol is not None:
            tables["protocol"] = PROTOCOLS[self.rules.protocol](self.scores, self.labels)
        return tables

    @cached_property
    def cases(self) -> Rows:
        return [
            {"case": pair.truth.name, "patient": patient, "label": target.label, "name": target.name}
            | {column: row[column] for column in ("status", *COLUMNS)}
            for case, (pair, patient) in enumerate(zip(self.scores.pairs, self.patient_of_case))
            for target in self.targets
            for row in [self.scores.row(case, target)]
        ]

    @cached_property
    def summary(self) -> Rows:
        rows = []
        for row, group in self._groups():
            status = self.scores.table("status", group)
            row |= {"scored": int(np.sum(status != "both empty")), "both_empty": int(np.sum(status == "both empty"))}
            row |= {"missed": int(np.isin(status, ("missed", "no mask")).sum())}
            row |= {"false_positive": int(np.sum(status == "false positive"))}
            for metric in MEANS:
                values = self.patients.interval(self.scores.table(metric, group))
                row |= dict(zip((metric, f"{metric}_low", f"{metric}_high"), values))
            rows.append(row | {column: int(self.scores.table(column, group).sum()) for column in LESIONS})
        return rows

    @cached_property
    def comparison(self) -> Rows:
        assert self.other is not None
        rows = []
        for row, group in self._groups():
            for metric in MEANS:
                ours, theirs = (scores.table(metric, group) for scores in (self.scores, self.other))
                means = {"masks": self.patients.interval(ours)[0], "other": self.patients.interval(theirs)[0]}
                gap = dict(
                    zip(("difference", "difference_low", "difference_high"), self.patients.interval(ours, theirs))
                )
                rows.append(row | {"metric": metric} | means | gap | {"p_value": self.patients.p_value(ours, theirs)})
        return rows

    def _groups(self) -> Iterator[tuple[dict[str, Any], list[Target]]]:
        """Each label and union alone, then all labels together."""
        for target in self.targets:
            yield {"label": target.label, "name": target.name}, [target]
        yield {"label": ALL, "name": "mean over labels"}, self.labels
