"""A run's output folder: what may be resumed in it, and what may not be replaced."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from monai_dilated.bundle.config import read_json
from monai_dilated.bundle.model import WEIGHTS
from monai_dilated.errors import InputError
from monai_dilated.io.atomic import atomic_file, write_json
from monai_dilated.io.records import RUN_RECORD

CHECKPOINT_VERSION = 1


class RunFolder:
    """`training/run.json` records the options and data that a run began with, its frozen plan, and whether it ended."""

    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / "training"
        self.cache, self._checkpoint, self._record = self.work / "cache", self.work / "checkpoint.pt", path / RUN_RECORD

    def record(self) -> dict[str, Any]:
        return read_json(self._record) if self._record.is_file() else {}

    def first_options(self) -> dict[str, Any]:
        if not self.record():
            raise InputError(f"{self.path}: holds no run to resume. Leave --resume out.")
        return self.record()["options"]

    def check(self, start_bundle: Path, options: dict[str, Any]) -> None:
        """The refusals that need no data."""
        record, cure = self.record(), "Choose another output folder."
        if self.path.resolve().is_relative_to(start_bundle):
            raise InputError(f"{self.path}: lies in the bundle that training starts from. {cure}")
        if record.get("finished") or (not record and (self.path / WEIGHTS).exists()):
            raise InputError(f"{self.path}: already holds a trained model. {cure}")
        for name in () if record else ("configs", "docs/README.md", "LICENSE", "training"):
            found = self.path / name
            if found.is_file() or (found.is_dir() and any(not item.name.startswith(".") for item in found.iterdir())):
                raise InputError(f"{self.path}: already holds {name}, which training would replace. {cure}")
        self._require_same(options, "options", "Repeat the command that began it with --resume added")

    def _require_same(self, values: dict[str, Any], part: str, cure: str) -> None:
        """A run that has something to lose goes on only as it began."""
        began = self.record().get(part, {})
        if self._has_progress() and (changed := [key for key in began | values if began.get(key) != values.get(key)]):
            raise InputError(
                f"{self.path}: holds an unfinished run with other {part} ({', '.join(changed[:3])}). "
                f"{cure}, or choose another output folder."
            )

    def begin(self, options: dict[str, Any], cases: dict[str, Any], planned: dict[str, Any]) -> dict[str, Any]:
        """Return the planned values: those of the first start."""
        self._require_same(cases, "cases", "Put the data back as it was")
        if not self._has_progress():
            write_json(self._record, {"options": options, "cases": cases, "planned": planned})
        return self.record()["planned"]

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.work / ".lock", timeout=0).acquire()
        except Timeout:
            raise InputError(f"{self.path}: another run is training into it. Choose another output folder.") from None
        with lock:
            yield

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        with atomic_file(self._checkpoint) as file:
            torch.save({"format_version": CHECKPOINT_VERSION} | state, file)

    def load_checkpoint(self) -> dict[str, Any] | None:
        if not self._checkpoint.is_file():
            return None
        try:
            state = torch.load(self._checkpoint, "cpu", weights_only=True)
        except Exception as error:  # torch raises half a dozen kinds
            raise InputError(
                f"{self._checkpoint}: is damaged, so the run cannot resume. Choose another output folder."
            ) from error
        if state["format_version"] > CHECKPOINT_VERSION:
            raise InputError(f"{self._checkpoint}: was written by a newer monai_dilated. Upgrade the package.")
        return state

    def finish(self) -> None:
        write_json(self._record, self.record() | {"finished": True})
        for leftover in (self._checkpoint, *self.path.rglob(".*.partial")):
            leftover.unlink(missing_ok=True)
        for folder in (self.cache, self.work / "stops"):
            shutil.rmtree(folder, ignore_errors=True)

    def _has_progress(self) -> bool:
        runs = [self, *map(RunFolder, self.path.glob("fold_*"))]
        return any(run._checkpoint.is_file() or (run.path / WEIGHTS).is_file() for run in runs)
