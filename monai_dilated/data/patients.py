"""Which patient each case belongs to."""

from collections.abc import Sequence
from pathlib import Path

from monai_dilated.data.pairing import case_key
from monai_dilated.errors import InputError
from monai_dilated.io.sources import split_ending
from monai_dilated.io.tables import folded, read_csv


def read_patients(path: Path, cases: Sequence[str]) -> list[str]:
    """The patient of each case, from a table with the columns `case` and `patient`."""

    def key(name: str) -> tuple[str, ...]:
        """A spreadsheet drops the zeros of a name such as 007."""
        stem = name.removesuffix(Path(name).name) + split_ending(Path(name))[0]
        return tuple(str(int(part)) if part.isdecimal() else part for part in case_key(stem))

    patients: dict[tuple[str, ...], str] = {}
    for row in read_csv(path, ("case", "patient")):
        name, patient = row["case"].replace("\\", "/"), folded(row["patient"])
        if name and patient and patients.setdefault(key(name), patient) != patient:
            raise InputError(f"{path}: gives the case {name!r} two patients. Keep one row for each case.")
    if missing := [case for case in cases if key(case) not in patients]:
        raise InputError(f"{path}: gives no patient for the case {missing[0]!r}. Add a row for each label file.")
    return [patients[key(case)] for case in cases]
