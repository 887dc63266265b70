"""The way in from `python -m monai.bundle run`: the `run` entry of a config calls `run_job`."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from monai_dilated.bundle.config import Config, map_strings
from monai_dilated.bundle.options import PATH_OPTIONS, Option, describe_options
from monai_dilated.bundle.wiring import complete
from monai_dilated.errors import exit_on_bad_input


def run_job(job: Callable[[Config], Any], kind: str, options: dict[str, Option]) -> Any:
    """Hand the calling workflow's merged config to `job`."""
    workflow = calling_workflow()
    values = complete(workflow.parser.get(), kind)
    with exit_on_bad_input():
        config = Config(values | _paths_as_typed(values), workflow.config_root_path)
        if "help" in values or "h" in values:
            print(describe_options(options, config.values))
            raise SystemExit(0)
        return job(config)


def complete_workflow(kind: str) -> None:
    """Fill in the calling workflow's config, so that MONAI's tools find every property."""
    parser = calling_workflow().parser
    parser.set(complete(parser.get(), kind))
    parser.parse(reset=True)


def calling_workflow() -> ConfigWorkflow:
    """MONAI gives a component neither the merged config nor the place of its file; the workflow has both."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(frame.f_locals.get("self"), ConfigWorkflow):
            return frame.f_locals["self"]
        frame = frame.f_back
    raise RuntimeError("This config must be run by `python -m monai.bundle run` or a ConfigWorkflow.")


def on_command_line() -> bool:
    """Whether this process is `python -m monai.bundle`."""
    return getattr(sys.modules["__main__"], "__package__", None) == "monai.bundle"


def _paths_as_typed(values: dict[str, Any]) -> dict[str, Any]:
    """MONAI's command line reads `1.10` as a number and `a,b` as a tuple, and its parser turns `#` into `::`."""
    keys = {key for key in values.keys() & PATH_OPTIONS if not (key == "labels" and isinstance(values[key], dict))}
    paths = {key: map_strings(values[key], lambda text: Path(text.replace("::", "#"))) for key in keys}
    for word, following in zip(sys.argv, [*sys.argv[1:], ""]) if on_command_line() else ():
        option, equals, value = word.partition("=")
        key, typed = option.lstrip("-").replace("-", "_"), value if equals else following
        if option.startswith("-") and key in keys:
            is_list = isinstance(values[key], list) and typed.startswith("[") and not Path(typed).exists()
            if not is_list:
                paths[key] = Path(typed) if typed and not typed.startswith("--") else None
    return paths
