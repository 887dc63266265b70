"""The `monai-dilated` command. It only turns arguments into overrides of a bundle's config."""

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fire.parser import DefaultParseValue

from monai_dilated import __version__
from monai_dilated.api import DEFAULT_MODEL, DEFAULT_RECIPE, check, evaluate, export, segment, train
from monai_dilated.bundle.options import EVALUATE_OPTIONS, PATH_OPTIONS, SEGMENT_OPTIONS, TRAIN_OPTIONS, Option
from monai_dilated.demo import run_demo
from monai_dilated.errors import InputError, exit_on_bad_input
from monai_dilated.runtime import SEGMENTING_BLOCK, TRAINING_BLOCK, keep_freed_memory

_POSITIONAL = ("dataset_dir", "output_dir", "mask_dir", "truth_dir")
_SWITCHES = ("preview", "probabilities", "largest_component", "mirror", "tensorboard", "half_weights", "resume")


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_bad_input():
        words, options = _split_options(sys.argv[1:] if argv is None else argv)
        arguments = _parser().parse_args(words)
        keep_freed_memory(TRAINING_BLOCK if arguments.command == "train" else SEGMENTING_BLOCK)
        if arguments.command == "train":
            train(arguments.data, arguments.output, arguments.bundle, arguments.overlay, **options)
        elif arguments.command == "check":
            check(arguments.data, arguments.bundle, arguments.overlay, **options)
        elif arguments.command == "segment":
            segment(arguments.scans, arguments.model, arguments.output, **options)
        elif arguments.command == "evaluate":
            options.setdefault("dataset_dir", arguments.scans)
            evaluate(arguments.masks, arguments.truth, arguments.output, arguments.model, **options)
        elif options:
            raise InputError(f"--{next(iter(options))} is not an option of {arguments.command}. Try --help.")
        elif arguments.command == "export":
            print(f"Wrote {export(arguments.model, arguments.output)}")
        else:
            run_demo(arguments.output or Path(tempfile.mkdtemp(prefix="monai-dilated-demo-")))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="monai-dilated", description="Train and run segmentation networks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, options: Mapping[str, Option], output: str | None) -> argparse.ArgumentParser:
        lines = [f"  --{key:18} {option.meaning}" for key, option in options.items() if key not in _POSITIONAL]
        epilog = "\n".join(["entries of the bundle's config (any other can be set too):", *lines]) if lines else None
        formatter = argparse.RawDescriptionHelpFormatter
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=formatter)
        if output:
            added.add_argument("-o", "--output", type=Path, required=bool(options), help=output)
        return added

    command("demo", "Train on phantoms and segment an unseen one.", {}, "a new folder; by default a temporary one")
    for training in (
        command("check", "List a data set's problems, its contents and its plan.", TRAIN_OPTIONS, None),
        command(
            "train", "Train a model on labelled scans, or resume.", TRAIN_OPTIONS, TRAIN_OPTIONS["output_dir"].meaning
        ),
    ):
        training.add_argument("data", type=Path, help=TRAIN_OPTIONS["dataset_dir"].meaning)
        training.add_argument("--bundle", default=DEFAULT_RECIPE, help="the recipe: a name or a folder (%(default)s)")
        training.add_argument("--overlay", help="a config to lay over the recipe: a file, or a name such as paper")
    segmenting = command(
        "segment", "Segment scans with a trained model.", SEGMENT_OPTIONS, SEGMENT_OPTIONS["output_dir"].meaning
    )
    segmenting.add_argument(
        "scans", type=Path, nargs="+", help="scans, folders, or .txt files with a path on each line"
    )
    segmenting.add_argument("--model", default=DEFAULT_MODEL, help="a training run's folder (%(default)s)")
    scoring = command(
        "evaluate", "Score masks against label files.", EVALUATE_OPTIONS, EVALUATE_OPTIONS["output_dir"].meaning
    )
    scoring.add_argument("masks", type=Path, help=EVALUATE_OPTIONS["mask_dir"].meaning)
    scoring.add_argument("truth", type=Path, help=EVALUATE_OPTIONS["truth_dir"].meaning)
    scoring.add_argument("--scans", type=Path, help=EVALUATE_OPTIONS["dataset_dir"].meaning)
    scoring.add_argument("--model", help="a trained bundle, to score just its labels, under its names")
    exporting = command("export", "Write a trained model's network to an ONNX file.", {}, None)
    exporting.add_argument("model", help=f"the output folder of a training run, or {DEFAULT_MODEL}")
    exporting.add_argument("-o", "--output", type=Path, required=True, help="a new file, MODEL.onnx")
    return parser


def _split_options(argv: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Take the config's entries out of the arguments. Their values are read as `python -m monai.bundle` reads them."""
    own = ("--output", "--bundle", "--overlay", "--model", "--scans", "--help", "--version")
    words, options, rest = [], {}, list(argv)
    while rest:
        word = rest.pop(0)
        option, equals, value = word.partition("=")
        if not option.startswith("--") or option in own or word == "--":
            words.append(word)
            continue
        key = option[2:].replace("-", "_")
        if not equals:
            has_value = rest and not (rest[0].startswith("--") or rest[0] == "-o")
            has_value = has_value and (key not in _SWITCHES or rest[0].lower() in ("true", "false", "0", "1"))
            value = rest.pop(0) if has_value else "true"
        is_path = key in ("pretrained", *PATH_OPTIONS) and Path(value).exists()
        options[key] = Path(value) if is_path else DefaultParseValue(value)
    return words, options
