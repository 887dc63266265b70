"""A bundle's config with the user's overrides, checked and ready to build from."""

import difflib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from monai_dilated.bundle.wiring import complete
from monai_dilated.errors import InputError, describe, root_cause

_WORDS = {"true": True, "false": False, "null": None}


def map_strings(value: Any, function: Callable[[str], Any]) -> Any:
    """A copy of nested dicts and lists, with `function` applied to each string."""
    if isinstance(value, dict):
        return {key: map_strings(item, function) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [map_strings(item, function) for item in value]
    return function(value) if isinstance(value, str) else value


def references(value: Any) -> set[str]:
    """The top-level ids that `value` refers to."""
    found: set[str] = set()
    map_strings(value, lambda text: found.update(re.findall(r"@(\w+)", text) if text.startswith(("@", "$")) else ()))
    return found


def with_referred(entries: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """`entries`, and from `values` all that they refer to, directly or not."""
    while missing := references(entries) - entries.keys():
        entries = entries | {key: values[key] for key in sorted(missing)}
    return entries


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON ({describe(error)}). Correct it in a text editor.") from error


class Config:
    """`values` holds the raw entries, and `config[id]` builds one. Paths are `Path`s, which MONAI leaves alone."""

    def __init__(self, values: Mapping[str, Any], folder: Path) -> None:
        # On the command line, `--flag false` arrives as a string, which would count as true.
        self.values = {
            key: value
            if key in ("_meta_", "labels")
            else map_strings(value, lambda text: _WORDS.get(text.lower(), text))
            for key, value in values.items()
        }
        root = self.values.get("bundle_root")
        self.root = Path(folder.parent if root is None or Path(root) == Path() else root).expanduser().resolve()
        self.values["bundle_root"], self.folder = self.root, folder
        self._parser: ConfigParser | None = None

    @classmethod
    def read(cls, files: Sequence[Path], overrides: Mapping[str, Any]) -> "Config":
        """Merge files and overrides as `python -m monai.bundle run` does. The first file's name tells the kind."""
        for file in files:
            read_json(file)  # for an error that names the file
        parser = ConfigParser(ConfigParser.load_config_files(files))
        for key, value in overrides.items():
            try:
                parser[key] = value
            except (KeyError, ValueError, IndexError, TypeError):
                raise InputError(f"--{key}: {files[0]} has no such entry.") from None
        return cls(complete(parser.get(), files[0].stem), files[0].parent)

    def __getitem__(self, key: str) -> Any:
        if self._parser is None:
            self._parser = ConfigParser(map_strings(self.values | {"labels": None}, str))
        try:
            return self._parser.get_parsed_content(key)
        except (RuntimeError, ValueError, KeyError, ModuleNotFoundError) as error:
            cause = root_cause(error)
            if isinstance(cause, (InputError, OSError)) or not isinstance(cause, (ValueError, TypeError, ImportError)):
                raise
            raise InputError(describe(cause)) from error

    def update(self, entries: Mapping[str, Any]) -> None:
        """Set entries by id. Whatever was built from the old values is built anew when next asked for."""
        ConfigParser(self.values).update(dict(entries))
        self._parser = None

    def check_options(self, declared: Iterable[str]) -> None:
        """Refuse a top-level entry that nothing reads: it is a mistyped option."""
        known = {*declared, *references(self.values | {"labels": None}), "_meta_", "initialize", "finalize"}
        for key in self.values.keys() - known:
            close = difflib.get_close_matches(key, known, n=1)
            raise InputError(
                f"--{key} is not an option. " + (f"Did you mean --{close[0]}?" if close else "Try --help.")
            )

    def path(self, key: str) -> Path:
        path, *others = self.paths(key)
        if others:
            raise InputError(f"--{key} takes one folder, got {len(others) + 1}.")
        return path

    def paths(self, key: str) -> list[Path]:
        value = self.values.get(key)
        if value is None or value == [] or isinstance(value, bool):
            raise InputError(f"--{key} is missing. Give it a folder.")
        return [Path(str(item)).expanduser() for item in (value if isinstance(value, list) else [value])]

    def to_json(self, keys: Iterable[str]) -> dict[str, Any]:
        return json.loads(json.dumps({key: self.values[key] for key in keys}, default=str))

    def number(self, key: str, kind: type = Real, lowest: float = 0, below: float = torch.inf) -> Any:
        """An option that must be a number of `kind`, at least `lowest` and less than `below`."""
        value = self[key]
        if isinstance(value, bool) or not isinstance(value, kind) or not lowest <= value < below:  # type: ignore[operator]
            limit = f" and below {below:g}" if below < torch.inf else ""
            noun = "number" if kind is Real else "whole number"
            raise InputError(f"--{key} must be a {noun} of at least {lowest:g}{limit}, got {value!r}.")
        return value

    def flag(self, key: str) -> bool:
        if self[key] not in (True, False):
            raise InputError(f"--{key} must be true or false, got {self[key]!r}.")
        return bool(self[key])

    def named_ids(self, key: str) -> dict[str, list[int]]:
        """An option that gives names to lists of label ids. The names are the user's text, so MONAI never sees them."""
        value = self.values[key] or {}
        lists = value.values() if isinstance(value, dict) else [None]
        if not all(isinstance(ids, list) and ids and all(isinstance(i, int) and i > 0 for i in ids) for ids in lists):
            raise InputError(f"""--{key} must name lists of label ids, as in '{{"kidneys": [2, 3]}}', got {value!r}.""")
        return {str(name): ids for name, ids in value.items()}

    def with_references(self, keys: Iterable[str]) -> dict[str, Any]:
        """These entries and all that they refer to, as JSON."""
        found = with_referred({key: self.values[key] for key in keys}, self.values)
        return self.to_json(sorted(found.keys() - {"bundle_root"}))

    def copy(self) -> "Config":
        return Config(self.values, self.folder)

    def settle_device(self) -> None:
        """Under `torchrun`, each process takes a GPU of its own."""
        if self.device().type == "cuda" and self["device"] == "cuda" and "LOCAL_RANK" in os.environ:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())

    def device(self) -> torch.device:
        try:
            return torch.zeros(1, device=self["device"]).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"--device {self['device']} cannot be used ({describe(error)[:80]}). Use cpu.") from error
