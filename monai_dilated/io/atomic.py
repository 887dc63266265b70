"""Writing a file so that it is whole or absent, and the old one survives a kill or a full disk."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    except RuntimeError as error:
        if not isinstance(error.__context__, OSError):  # torch.save hides a full disk behind an error of its own
            raise
        raise OSError(error.__context__.errno, error.__context__.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def copy_file(source: Path, path: Path) -> None:
    with source.open("rb") as original, atomic_file(path) as file:
        shutil.copyfileobj(original, file)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with atomic_file(path) as file:
        file.write(text.encode(encoding, errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")
