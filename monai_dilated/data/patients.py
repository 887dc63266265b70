"""Which patient each case belongs to, from a table that someone typed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from monai_dilated.data.layouts import Listing
from monai_dilated.data.pairing import case_key
from monai_dilated.errors import InputError
from monai_dilated.io.sources import Source, split_ending
from monai_dilated.io.tables import folded, listed_path, read_csv


def read_patients(table: Path, labels: Sequence[Source]) -> list[str]:
    """The patient of each label file, from the columns `case` and `patient`. The table may hold other cases too."""
    patients, problems, _ = _match(table, read_csv(table, ("case", "patient")), "case", labels)
    problems += [
        f"{table}: gives no patient for the case {label.name!r}. Add a row for each label file."
        for label in labels
        if label not in patients
    ]
    if problems:
        raise InputError(problems[0])
    return [patients[label] for label in labels]


def with_patients(listing: Listing, table: Path) -> Listing:
    """A table in the folder may tell whose each scan is. Left unread, one patient could land in two splits."""
    rows = read_csv(table, ("image", "patient"), required=False) if table.is_file() else []
    if not rows:
        return listing
    scans = [*(case.image for case in listing.cases), *(source for source, _ in listing.tests)]
    patients, problems, unknown = _match(table, rows, "image", scans)
    problems += [f"{table}: {name!r} is not one of the scans. Write its path from this folder." for name in unknown]
    return replace(
        listing,
        cases=[replace(case, patient=patients.get(case.image)) for case in listing.cases],
        tests=[(source, patients.get(source)) for source, _ in listing.tests],
        problems=listing.problems + problems,
    )


def _match(
    table: Path, rows: Sequence[dict[str, str]], column: str, sources: Sequence[Source]
) -> tuple[dict[Source, str], list[str], list[str]]:
    """The patient of each source that a row names; the problems; and the names that fit no source."""
    index: dict[object, set[Source]] = defaultdict(set)
    for source in sources:
        for key in (*map(Path.resolve, source.files), folded(source.name), folded(source.files[0].name)):
            index[key].add(source)
        index[_loosely(source.name)].add(source)
    patients: dict[Source, str] = {}
    problems, unknown = [], []
    for name, patient in ((row[column], folded(row["patient"])) for row in rows if row[column] and row["patient"]):
        typed = name.replace("\\", "/")
        found = list(index[listed_path(table.parent, name).resolve()] or index[folded(typed)] or index[_loosely(typed)])
        if not found:
            unknown.append(name)
        elif len(found) > 1:
            problems.append(f"{table}: {name!r} fits {len(found)} cases. Write its path from the table's folder.")
        elif patients.setdefault(found[0], patient) != patient:
            problems.append(f"{table}: gives {name!r} two patients. Keep one row for each case.")
    return patients, problems, unknown


def _loosely(name: str) -> tuple[str, ...]:
    """Without its ending and role. A spreadsheet also drops the zeros of a name such as 007."""
    stem = name.removesuffix(Path(name).name) + split_ending(Path(name))[0]
    return tuple(str(int(part)) if part.isdecimal() else part for part in case_key(stem))
