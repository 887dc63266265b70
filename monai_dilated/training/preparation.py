"""What comes before training: checking the data, and planning. `check` is this alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.plan import Plan
from monai_dilated.data.audit import CaseSummary, audit
from monai_dilated.data.description import modality_of, read_description
from monai_dilated.data.lists import list_cases
from monai_dilated.data.organs import organ_ids
from monai_dilated.data.planning import Choices, derive_plan
from monai_dilated.data.splits import split_cases
from monai_dilated.io.challenges import known_names
from monai_dilated.io.scan import show_shape
from monai_dilated.shards import current_shard
from monai_dilated.training.checks import check_options
from monai_dilated.training.finetune import Parent
from monai_dilated.training.planned import derive_planned, spatial_dims


@dataclass(frozen=True)
class Prepared:
    summaries: list[CaseSummary]
    plan: Plan
    planned: dict[str, Any]  # the config's `plan` entry


def prepare(config: Config, parent: Parent | None, read_tests: bool = False) -> Prepared:
    listing, shard = list_cases(config.path("dataset_dir")), current_shard()
    description = read_description(listing.description, config.values["labels"])
    if config["ignore_label"] is not None:
        names = description.label_names and {
            i: n for i, n in description.label_names.items() if i != config["ignore_label"]
        }
        description = replace(description, label_names=names, ignore_label=config["ignore_label"])
    if config["modality"] is not None:
        description = replace(description, modality=modality_of(config["modality"]))
    summaries = audit(listing, description, config["orientation"], shard, read_tests)

    dims = spatial_dims(config)
    chosen = {key: config[key] for key in ("roi_size", "spacing_mm", "clip", "keep_labels")}
    chosen["on_cpu"] = config.device().type == "cpu"
    if not description.label_names and (known := known_names([s.case.label for s in summaries], config["organ"])):
        found = {0, *(i for summary in summaries for i in summary.volumes_ml)}
        description = replace(description, label_names={i: known.get(i, f"label {i}") for i in sorted(found)})
    if config["organ"] and not (chosen["keep_labels"] or config.named_ids("merge_labels")):
        chosen["keep_labels"] = _labels_of_organ(config["organ"], description.label_names or {}, summaries)
    plan = derive_plan(summaries, description, Choices(dims, merge_labels=config.named_ids("merge_labels"), **chosen))
    plan = parent.adapt(plan, keep_intensity=config["clip"] is None) if parent else plan
    # A picture has no spacing, so its size in pixels says nothing of its scale.
    plan = replace(plan, whole_slices=config.flag("whole_slices") or plan.pictures)
    return Prepared(summaries, plan, derive_planned(config, summaries, plan))


def run_check(config: Config) -> Plan:
    """Check the data, its test scans too, and print what it holds and the plan that training would use."""
    with torch.random.fork_rng():
        prepared = prepare(config, check_options(config), read_tests=True)
    summaries, plan = prepared.summaries, prepared.plan
    fold = 0 if config["fold"] == "all" else config["fold"]
    train, validation = split_cases(summaries, config["val_fraction"], fold, config["folds"], config["seed"])
    spacings = np.array([summary.spacing_mm for summary in summaries]).round(2)
    print(f"No problem found in {len(summaries)} cases: {len(train)} to train on, {len(validation)} to validate.")
    print(
        f"Spacing from {show_shape(spacings.min(0))} to {show_shape(spacings.max(0))} mm; {plan.channels} channel(s)."
    )
    if copies := len(summaries) - len({summary.scan_digest for summary in summaries}):
        print(f"{copies} scan(s) are copies of others; each stays in the split of its twin.")
    for label in plan.labels[1:]:
        cases = sum(not summary.volumes_ml.keys().isdisjoint((label.id, *label.merged_ids)) for summary in summaries)
        sizes = ", {:g} to {:g} mL".format(*label.volume_ml) if label.volume_ml and not plan.pictures else ""
        print(f"{label.id:5} {label.name}: in {cases} case(s){sizes}")
    print(describe_plan(plan, prepared.planned))
    return plan


def describe_plan(plan: Plan, planned: dict[str, Any]) -> str:
    patches = f"batches of {planned['batch_size']} patches of {show_shape(planned['roi_size'])}"
    return f"Plan: {plan.resolution}; values {plan.intensity}; {patches}."


def _labels_of_organ(organ: object, names: dict[int, str], summaries: list[CaseSummary]) -> list[int] | None:
    present = {i: name for i, name in names.items() if any(i in summary.volumes_ml for summary in summaries)}
    own, lesions = organ_ids(present, str(organ))
    if own and len(own + lesions) < len(present):
        listed = ", ".join(names[i] for i in own + lesions)
        current_shard().say(f"Learning only {listed}. For all labels, add --organ null.")
    return own + lesions or None
