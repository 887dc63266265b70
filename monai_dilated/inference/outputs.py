"""The output folder of a cohort: masks, what stands beside them, and a record of each for reruns."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_dilated.bundle.plan import Plan
from monai_dilated.data.views import draw_planes, with_legend
from monai_dilated.errors import InputError
from monai_dilated.inference.volumes import COLUMNS, measure
from monai_dilated.io.atomic import write_json
from monai_dilated.io.colours import write_label_tables
from monai_dilated.io.nifti import nifti_like, write_nifti
from monai_dilated.io.pictures import write_picture
from monai_dilated.io.records import PREVIEW, PROBABILITIES, RECORDS, digest, read_record, read_records, record_path
from monai_dilated.io.scan import Scan
from monai_dilated.io.search import source_of
from monai_dilated.io.sources import Source, read_scan, write_mask
from monai_dilated.io.tables import write_csv

PROBABILITY_STEPS = 2**16 - 1
_TABLES = ("volumes.csv", "run.json", "labels_slicer.ctbl", "labels_itksnap.txt")


class OutputFolder:
    """`model` identifies the weights and every setting that bears on a mask. `extras` are the endings asked for."""

    def __init__(self, folder: Path, plan: Plan, model: str, extras: Sequence[str] = ()) -> None:
        self.folder, self.plan, self.model, self.extras = folder, plan, model, extras

    def check(self, sources: Sequence[Source]) -> None:
        """Refuse to replace an input, or any file that an earlier run did not write."""
        inputs = {file.resolve() for source in sources for file in source.files}
        targets = [(self.folder / name, self.folder / RECORDS) for name in _TABLES]
        for source in sources:
            targets += [(path, record_path(self.folder, source.mask_name)) for path in self._paths(source)]
        for path, proof in targets:
            if path.resolve() in inputs:
                raise InputError(f"{path}: is an input, and a mask would replace it. Choose another output folder.")
            if path.exists() and not proof.exists():
                raise InputError(f"{path}: exists and is not from an earlier run. Choose another output folder.")
        (self.folder / RECORDS).mkdir(parents=True, exist_ok=True)

    def is_done(self, source: Source) -> bool:
        """Whether this model has finished these very files. A mask that someone corrected is never replaced."""
        record = read_record(record_path(self.folder, source.mask_name))
        state = self._state(record)
        has_extras = all((self.folder / (source.name + ending)).exists() for ending in self.extras)
        if state != "gone" and has_extras and (record["model"], record["input"]) == (self.model, self.stamp(source)):
            return True
        if state == "edited":
            raise InputError(f"{self._paths(source)[0]}: was edited since. Move it away to get a new mask.")
        return False

    def stamp(self, source: Source) -> str:
        """Changes when an input file does."""
        return digest([(str(file.resolve()), (s := os.stat(file)).st_size, s.st_mtime_ns) for file in source.files])

    def write(
        self,
        source: Source,
        stamp: str,
        scan: Scan,
        mask: np.ndarray,
        not_finite: int,
        probabilities: np.ndarray | None,
    ) -> None:
        path, recorded = self._paths(source)[0], record_path(self.folder, source.mask_name)
        rows = measure(mask, scan, self.plan.labels, not_finite)
        claim = {"case": source.name, "file": source.mask_name}
        write_json(recorded, claim)  # the case counts as done only with its full record
        for ending in (PREVIEW, PROBABILITIES):  # they would not match the new mask
            (self.folder / (source.name + ending)).unlink(missing_ok=True)
        write_mask(path, mask, scan, self.plan.label_ids)
        if PREVIEW in self.extras:
            write_picture(
                self.folder / (source.name + PREVIEW), with_legend(draw_planes(scan, mask), self.plan.labels[1:])
            )
        if probabilities is not None:
            image = nifti_like(scan, probabilities)
            image.header.set_slope_inter(1 / PROBABILITY_STEPS, 0)
            write_nifti(self.folder / (source.name + PROBABILITIES), image)
        record = claim | {"model": self.model, "input": stamp}
        write_json(recorded, record | {"mask": digest(path.read_bytes()), "rows": rows})

    def write_tables(self, run: dict[str, Any]) -> int:
        """The tables of all masks in the folder, but for `run["failed"]`. Returns how many cases have a flag."""
        rows = []
        records = [record for record in read_records(self.folder) if record["case"] not in run["failed"]]
        for record in sorted(records, key=lambda record: record["case"]):
            state = self._state(record)
            for row in record["rows"] if state != "gone" else ():
                flags = [row["flags"], "the mask was edited after it was measured" * (state == "edited")]
                rows.append(
                    row | {"case": record["case"], "model": record["model"], "flags": "; ".join(filter(None, flags))}
                )
        write_csv(self.folder / "volumes.csv", COLUMNS, rows)
        write_label_tables(self.folder, {label.id: label.name for label in self.plan.labels})
        write_json(self.folder / "run.json", run)
        return len({row["case"] for row in rows if row["flags"]})

    def _paths(self, source: Source) -> list[Path]:
        return [self.folder / name for name in (source.mask_name, source.name + PREVIEW, source.name + PROBABILITIES)]

    def _state(self, record: dict[str, Any]) -> str:
        """Whether the mask is "intact", "edited" into another readable one, or "gone"."""
        if "mask" not in record:
            return "gone"
        path = self.folder / record["file"]
        try:
            if digest(path.read_bytes()) == record["mask"]:
                return "intact"
            read_scan(source_of(path), orientation="RAS", is_label=True)
        except (FileNotFoundError, InputError):
            return "gone"
        return "edited"
