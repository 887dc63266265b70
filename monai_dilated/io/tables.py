"""Spreadsheets and lists, as people save and type them."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_dilated.errors import InputError
from monai_dilated.io.atomic import write_text


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8, or from a spreadsheet as CSV UTF-8.") from error


def folded(text: str) -> str:
    """The form in which typed names are compared: letter case and the encoding of accents do not count."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def column_name(heading: str) -> str:
    """`Patient ID` is `patient`, and `image_path` is `image`. A patient column that went unseen would leak."""
    name = re.sub(r"(id|name|path|file|no|number)*$", "", re.sub(r"[\W_]", "", folded(heading)))
    return {"subject": "patient", "mask": "label"}.get(name, name)


def listed_path(folder: Path, text: str) -> Path:
    """A path from a list in `folder`, as Windows may have written it, or with accents as macOS stores them."""
    forms = [text, *(unicodedata.normalize(form, text.replace("\\", "/")) for form in ("NFC", "NFD"))]
    paths = [folder / os.path.expanduser(form.strip()) for form in forms]
    return next(filter(os.path.exists, paths), paths[1])


def read_csv(
    path: Path, columns: Sequence[str], optional: Sequence[str] = (), required: bool = True
) -> list[dict[str, str]]:
    """The rows below the first line that names all `columns`, in any letter case and with any usual separator."""
    lines = read_lines(path)
    for separator in ",;\t|":
        rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
        for row in rows:
            header = list(map(column_name, row))
            if set(columns) <= set(header):
                places = {name: header.index(name) for name in (*columns, *optional) if name in header}
                return [{name: "".join(cells[i : i + 1]) for name, i in places.items()} for cells in rows]
    if not required:
        return []
    raise InputError(f"{path}: has no row that names the columns {' and '.join(columns)}. Add one above the data.")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """With a byte-order mark, by which Excel knows UTF-8, and a quote before text that it would run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in rows:
        cells = [_plain(row[column]) for column in columns]
        writer.writerow(f"'{c}" if isinstance(c, str) and c.lstrip().startswith(tuple("=+-@")) else c for c in cells)
    write_text(path, text.getvalue(), encoding="utf-8-sig")


def _plain(value: Any) -> Any:
    """NaN is an empty cell."""
    return (None if math.isnan(value) else float(f"{value:.8g}")) if isinstance(value, float) else value
