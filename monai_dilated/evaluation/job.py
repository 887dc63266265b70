"""An evaluation run: masks and labels -> scores -> tables and the report."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import PLAN, read_plan
from monai_dilated.bundle.options import EVALUATE_OPTIONS
from monai_dilated.data.description import read_description
from monai_dilated.data.organs import organ_regions
from monai_dilated.data.pairing import is_label_name, pair_by_name
from monai_dilated.data.patients import read_patients
from monai_dilated.errors import InputError
from monai_dilated.evaluation.protocols import PROTOCOLS
from monai_dilated.evaluation.report import render_report
from monai_dilated.evaluation.results import Results, Rows
from monai_dilated.evaluation.scores import Pair, Rules, Scores
from monai_dilated.io.atomic import write_json, write_text
from monai_dilated.io.challenges import is_kits19_test, known_names
from monai_dilated.io.scan import check_orientation
from monai_dilated.io.search import find_sources
from monai_dilated.io.sources import Source
from monai_dilated.io.tables import write_csv

_RECORD, _REPORT = "evaluation.json", "report.html"
_TABLES = ("cases", "summary", "comparison", "protocol")


def run_evaluation(config: Config) -> dict[str, Rows]:
    """Score `mask_dir` against `truth_dir` into `output_dir`, and return the tables."""
    config.check_options(["imports", "run", "bundle_root", *EVALUATE_OPTIONS])
    truth_dir = config.path("truth_dir")
    folder = config.path("output_dir")
    pictures = config.number("pictures", Integral)
    truths, beside = _truths(truth_dir)
    rules = _rules(config, truth_dir, truths)
    for name in (_REPORT, *(f"{table}.csv" for table in _TABLES)):
        if (folder / name).exists() and not (folder / _RECORD).exists():
            raise InputError(f"{folder / name}: exists and is not from an earlier run. Choose another output folder.")
    patients = [truth.name for truth in truths]
    if config.values["patients"] is not None:
        patients = read_patients(config.path("patients"), truths)
    scans = beside | _scans(config, truth_dir, truths) if pictures else {}
    folders = [
        config.path(key) for key in ("mask_dir", "compare") if key == "mask_dir" or config.values[key] is not None
    ]
    sets = [[Pair(truth, mask, scans.get(truth)) for truth, mask in _masks(truths, path).items()] for path in folders]
    scores, *other = (Scores(pairs, rules) for pairs in sets)
    return write_results(Results(scores, rules, patients, *other), folder, pictures)


def write_results(results: Results, folder: Path, pictures: int) -> dict[str, Rows]:
    tables = results.tables()
    page = render_report(results, tables, pictures)
    write_json(folder / _RECORD, {"monai_dilated": version("monai_dilated")} | asdict(results.rules))
    for name in _TABLES:
        if name in tables:
            write_csv(folder / f"{name}.csv", list(tables[name][0]), tables[name])
        else:  # an earlier run's would pass for this one's
            (folder / f"{name}.csv").unlink(missing_ok=True)
    write_text(folder / _REPORT, page)
    total, cases = results.summary[-1], len(results.scores.pairs)
    print(f"Mean Dice {total['dice']:.3f} over {cases} case(s). The report is {folder / _REPORT}")
    return tables


def _truths(folder: Path) -> tuple[list[Source], dict[Source, Source | None]]:
    """The label files, and the scans that lie among them, as `imaging` does beside `segmentation`."""
    found = find_sources([folder], joined=False, with_masks=True)
    labels, others = ([s for s in found if is_label_name(s.name) == wanted] for wanted in (True, False))
    beside = {label: scan for label, scan in pair_by_name(labels, others).items() if scan}
    scans = {*beside.values(), *filter(is_kits19_test, others if beside else ())}
    return [source for source in found if source not in scans], dict(beside)


def _masks(truths: Sequence[Source], folder: Path) -> dict[Source, Source | None]:
    found = find_sources([folder], joined=False, with_masks=True)
    pairs: dict[Source, Source | None] = (
        {truths[0]: found[0]} if folder.is_file() and len(truths) == len(found) == 1 else pair_by_name(truths, found)
    )
    if not any(pairs.values()):
        raise InputError(
            f"{folder}: no mask is named like a label file (there is {found[0].name!r}, and a label is "
            f"{truths[0].name!r}). Name each mask after its case."
        )
    missing, spare = [t.name for t, mask in pairs.items() if mask is None], set(found) - set(pairs.values())
    if missing:
        print(
            f"{folder}: {len(missing)} case(s) have no mask and count as failures: {', '.join(missing[:5])}",
            file=sys.stderr,
        )
    if spare:
        print(f"{folder}: {len(spare)} mask(s) have no label file and are not scored.", file=sys.stderr)
    return pairs


def _scans(config: Config, truth_dir: Path, truths: Sequence[Source]) -> dict[Source, Source | None]:
    """From `dataset_dir`, or from the `images...` folder beside a `labels...` one."""
    if config.values["dataset_dir"] is not None:
        return pair_by_name(truths, find_sources(config.paths("dataset_dir")))
    beside = truth_dir.absolute().parent / truth_dir.absolute().name.replace("labels", "images", 1)
    try:
        return pair_by_name(truths, find_sources([beside])) if beside != truth_dir.absolute() else {}
    except InputError:  # nobody asked for this folder; the report says that it has no scans
        return {}


def _rules(config: Config, truth_dir: Path, truths: Sequence[Source]) -> Rules:
    if config["protocol"] not in (None, *PROTOCOLS):
        raise InputError(f"--protocol must be one of {', '.join(PROTOCOLS)}, got {config['protocol']!r}.")
    settings: dict[str, Any] = {
        "regions": config.named_ids("regions"),
        "tolerance_mm": config.number("tolerance_mm"),
        "protocol": config["protocol"],
        "seed": config.number("seed", Integral),
        "orientation": check_orientation(config["orientation"]),
    }
    if config.values["labels"] is None and (config.root / PLAN).is_file():
        rules = Rules.of_plan(read_plan(config.root), **settings)
    else:
        description = read_description(truth_dir.absolute().parent / "dataset.json", config.values["labels"])
        names = description.label_names or known_names(truths, config["organ"])
        rules = Rules(names, ignore_label=description.ignore_label, **settings)
    regions = organ_regions(rules.names, str(config["organ"])) if config["organ"] else {}
    return replace(rules, regions=regions | dict(rules.regions))
