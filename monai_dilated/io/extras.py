"""Libraries that only some formats need."""

import importlib
from pathlib import Path
from types import ModuleType

from monai_dilated.errors import InputError


def import_extra(module: str, extra: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{path}: needs {module}. {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f'Install the {extra} extra: pip install ".[{extra}]" in the folder of monai_dilated\'s source.'
