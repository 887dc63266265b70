"""A segmentation run: sources -> evaluator -> output folder."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nibabel as nib
import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import (
    INFERENCE_ENTRIES,
    PLAN,
    WEIGHTS,
    is_unfinished,
    read_plan,
    require,
    weights_digest,
)
from monai_dilated.bundle.options import SEGMENT_OPTIONS
from monai_dilated.bundle.wiring import is_trained
from monai_dilated.errors import InputError
from monai_dilated.inference.cohort import CohortEvaluator
from monai_dilated.inference.ensemble import load_network, other_members
from monai_dilated.inference.outputs import OutputFolder
from monai_dilated.io.nifti import nifti_like, scan_of_image
from monai_dilated.io.records import PREVIEW, PROBABILITIES, digest
from monai_dilated.io.search import find_sources, source_of
from monai_dilated.io.sources import Source
from monai_dilated.layers.linear import Linear
from monai_dilated.runtime import compute_dtype
from monai_dilated.shards import own_shard

_ENTRIES = ("imports", "run", "plan", "evaluator", "bundle_root", *INFERENCE_ENTRIES)
_FLAGS = ("preview", "probabilities", "largest_component", "mirror", "check_values")


def run_segmentation(config: Config) -> list[Path]:
    """Segment `dataset_dir` into `output_dir`, and return the masks' paths. Failures are raised at the end."""
    members = check_model(config)
    plan, folder = read_plan(config.root), config.path("output_dir")
    sources = _suited(find_sources(config.paths("dataset_dir")), plan.pictures)
    record = _record(config, members)
    extras = [ending for key, ending in (("preview", PREVIEW), ("probabilities", PROBABILITIES)) if config.flag(key)]
    outputs = OutputFolder(folder, plan, digest(record), extras)
    with own_shard() as shard:
        outputs.check(sources)
        shard.gather(None)  # nobody writes while another still checks
        evaluator = _evaluator(config, members)
        evaluator.outputs, todo = outputs, []
        for source in sources[shard.rank :: shard.count]:
            with evaluator.attempt(source):
                todo += [] if outputs.is_done(source) else [source]
        evaluator.segment_all(todo)
        parts = shard.gather((evaluator.failures, sum(source.name not in evaluator.failures for source in todo)))
        failures = dict(sorted(item for part, _ in parts for item in part.items()))
        if shard.rank == 0:
            flagged = outputs.write_tables(
                {"model": outputs.model, "bundle": str(config.root), **record, "failed": failures}
            )
            _report(len(sources), sum(count for _, count in parts), failures, flagged, folder)
        shard.gather(None)  # torchrun ends all processes when one fails
    if failures:
        raise InputError.of_several(list(failures.values()))
    return [folder / source.mask_name for source in sources]


def segment_one(config: Config, scan: Path | nib.spatialimages.SpatialImage) -> nib.Nifti1Image:
    """The mask of one scan, in memory."""
    members = check_model(config)
    if config.flag("preview") or config.flag("probabilities"):
        raise InputError("preview and probabilities are files. Give an output folder.")
    source = source_of(scan) if isinstance(scan, Path) else scan_of_image(scan, config["orientation"])
    evaluator = _evaluator(config, members)
    item = evaluator.dataset.transform({"image": source})
    return nifti_like(item["image_scan"], evaluator.segment(item))


def check_model(config: Config) -> list[Config]:
    """Check the options, and return the config of each network to run."""
    config.check_options([*_ENTRIES, *SEGMENT_OPTIONS])
    for key in _FLAGS:
        config.flag(key)
    config.settle_device()
    require(config.root, WEIGHTS)
    if not is_trained(config.values) or _is_of_another_model(config):
        raise InputError(
            f"{config.folder}: is not the config of the weights in {config.root}, so it would prepare scans wrongly. "
            f"Use {config.root / 'configs/inference.json'}."
        )
    if is_unfinished(config.root):
        print(f"{config.root}: its training has not finished, so these are the best weights so far.", file=sys.stderr)
    others = config.paths("ensemble") if config.values["ensemble"] else []  # the folds of a run lie inside it
    return [config, *other_members(config, [config.root / p if (config.root / p).is_dir() else p for p in others])]


def _is_of_another_model(config: Config) -> bool:
    home = config.folder.parent.resolve()
    return home != config.root and (home / PLAN).is_file() and read_plan(home) != read_plan(config.root)


def _evaluator(config: Config, members: Sequence[Config]) -> CohortEvaluator:
    evaluator = config["evaluator"]
    evaluator.network = load_network(members).to(config.device())
    dtype = compute_dtype(config.device(), getattr(evaluator.inferer, "precision", "float32"))
    for module in evaluator.network.modules():
        if isinstance(module, Linear):  # autocast would convert these for every batch anew
            module.to(dtype)
    return evaluator


def _suited(sources: list[Source], for_pictures: bool) -> list[Source]:
    """Exports hold screenshots beside the scans. If all are of the wrong kind they stay, and fail by name."""
    suited = [source for source in sources if (source.format == "picture") == for_pictures] or sources
    if len(suited) < len(sources):
        kind = "volumes" if for_pictures else "pictures"
        print(f"Left out {len(sources) - len(suited)} file(s): this model takes no {kind}.")
    return suited


def _record(config: Config, members: Sequence[Config]) -> dict[str, Any]:
    """All that bears on a mask."""
    dtype = compute_dtype(config.device(), config["precision"])
    return {
        "weights_sha256": [weights_digest(member.root) for member in members],
        "versions": {name: version(name) for name in ("monai_dilated", "monai", "torch", "nibabel", "numpy")},
        "bfloat16": dtype == torch.bfloat16,
        "float16": dtype == torch.float16,
        "config": config.with_references([*INFERENCE_ENTRIES, "evaluator"]) | {"device": config.device().type},
    }


def _report(total: int, written: int, failures: dict[str, str], flagged: int, folder: Path) -> None:
    if len(failures) < total:
        earlier = total - written - len(failures)
        print(f"Wrote {written} mask(s) to {folder}" + (f"; {earlier} were finished already." if earlier else "."))
    if flagged:
        print(f"{flagged} case(s) have flags for review in {folder / 'volumes.csv'}.")
