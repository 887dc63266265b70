"""The record that a cohort run keeps of each mask it writes, in a hidden folder beside the masks."""

import hashlib
import json
from pathlib import Path
from typing import Any

RECORDS = ".records"
RUN_RECORD = Path("training/run.json")  # the record of a training run, which marks its folder
PREVIEW, PROBABILITIES = ".preview.png", ".probabilities.nii.gz"  # the endings of the files beside a mask


def digest(content: Any) -> str:
    encoded = content if isinstance(content, bytes) else json.dumps(content, default=str).encode()
    return hashlib.sha256(encoded).hexdigest()[:16]


def record_path(folder: Path, mask_name: str) -> Path:
    return folder / RECORDS / f"{digest(mask_name)}.json"


def read_record(path: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged: the case is then done again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def read_records(folder: Path) -> list[dict[str, Any]]:
    return list(filter(None, map(read_record, (folder / RECORDS).glob("*.json"))))
