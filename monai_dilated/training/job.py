"""A training run: checked data and its plan -> cache -> trainer -> bundle."""

import shlex
import shutil
import time
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import PLAN, WEIGHTS
from monai_dilated.bundle.options import PATH_OPTIONS
from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.writer import write_configs
from monai_dilated.data.cache import CaseCache
from monai_dilated.data.cases import Case
from monai_dilated.data.splits import count_folds, split_cases
from monai_dilated.evaluation.job import write_results
from monai_dilated.evaluation.results import Results
from monai_dilated.evaluation.scores import Pair, Rules, Scores
from monai_dilated.io.atomic import copy_file, write_json, write_text
from monai_dilated.io.records import digest
from monai_dilated.io.search import source_of
from monai_dilated.shards import current_shard, own_shard
from monai_dilated.training.card import ensemble_card, model_card
from monai_dilated.training.checks import check_options
from monai_dilated.training.finetune import Parent
from monai_dilated.training.folder import RunFolder
from monai_dilated.training.monitor import Monitor
from monai_dilated.training.planned import apply_planned
from monai_dilated.training.preparation import describe_plan, prepare
from monai_dilated.training.schedule import Budget

DEFAULT_EPOCHS = 100
_MAY_CHANGE = (*PATH_OPTIONS, "_meta_", "plan", "device", "precision", "checkpoint_minutes", "tensorboard", "resume")
_VALIDATION = "training/validation"


def run_training(config: Config) -> Path:
    """Train as the config says, or go on with the run in its output folder. Returns that folder."""
    started = time.monotonic()
    with own_shard() as shard, torch.random.fork_rng(), ExitStack() as stack:
        first = RunFolder(config.path("output_dir")).first_options() if config.flag("resume") else {}
        config.update({key: deepcopy(value) for key, value in first.items() if key not in ("processes", "finetune")})
        parent, folder = check_options(config), RunFolder(config.path("output_dir"))
        options = first or config.to_json(key for key in config.values if key not in _MAY_CHANGE)
        options |= {"processes": shard.count, "finetune": parent and parent.config.root.name}
        shard.once(lambda: folder.check(config.root, options))
        if first:
            shard.say("Going on under the options that the run began with.")
        if config["pretrained"] and not hasattr(config["network"], "load_imagenet"):  # missing weights are found here
            shard.say(f"{type(config['network']).__name__} has no ImageNet weights, so it trains from scratch.")

        run = _Run(config, parent, folder, options)
        if not shard.rank:
            stack.enter_context(folder.locked())
        shard.once(lambda: folder.check(config.root, options))  # another run may have come and gone meanwhile
        run.begin(folder)
        if config["fold"] == "all":
            run.train_all_folds(started)
        else:
            run.train(folder, config["fold"], config["minutes"], started)
        shard.once(folder.finish)
        model = shlex.quote(str(folder.path))
        shard.say(f"The model is trained. To use it:\n    monai-dilated segment SCANS --model {model} -o MASKS")
    return folder.path


class _Run:
    def __init__(self, config: Config, parent: Parent | None, root: RunFolder, options: dict[str, Any]) -> None:
        self.config, self.parent, self.root, self.options, self.shard = config, parent, root, options, current_shard()
        prepared = prepare(config, parent)
        self.summaries, self.plan, self.planned = prepared.summaries, prepared.plan, prepared.planned
        count = count_folds([summary.case for summary in self.summaries], config["folds"])
        self.splits = {
            fold: split_cases(self.summaries, config["val_fraction"], fold, config["folds"], config["seed"])
            for fold in (range(count) if config["fold"] == "all" else [config["fold"]])
        }

    def begin(self, folder: RunFolder) -> None:
        """Freeze the plan, or take up the frozen one."""
        cases = {
            s.case.name: digest([s.scan_digest, s.label_digest, s.case.patient, s.case.split, s.case.fold])
            for s in self.summaries
        }
        cases["the labels"] = digest([self.plan.labels, self.plan.ignore_label])
        fresh = {"entry": self.planned, "plan": self.plan.to_json()}
        frozen = self.shard.once(lambda: folder.begin(self.options, cases, fresh))
        self.planned, self.plan = frozen["entry"], Plan.from_json(frozen["plan"], folder.path / PLAN)

    def train(self, folder: RunFolder, fold: int | None, minutes: float | None, started: float) -> None:
        config, shard, (train_cases, val_cases) = self.config.copy(), self.shard, self.splits[fold]
        apply_planned(config, self.planned)
        config.update({"fold": fold})
        shard.say(f"{len(train_cases)} training and {len(val_cases)} validation cases.")
        shard.say(describe_plan(self.plan, self.planned))
        names = {"train": [case.name for case in train_cases], "validation": [case.name for case in val_cases]}
        shard.once(lambda: write_configs(config, self.plan, folder.path))
        shard.once(lambda: write_json(folder.work / "split.json", names))

        wanted = set(train_cases)
        cached = shard.map(self._cache(config).get, [s for s in self.summaries if s.case in wanted], "Preparing")
        config.update(
            {"train#dataset#data": cached, "validate#evaluator#data": val_cases, "validate#evaluator#plan": self.plan}
        )
        config.update({"epochs": config["epochs"] or (None if minutes else DEFAULT_EPOCHS)})
        torch.manual_seed(config["seed"])
        network = config["network"]
        if self.parent:
            self.parent.load_into(network, self.plan)
        card = partial(model_card, type(network).__name__, self.plan, len(train_cases), len(val_cases))
        monitor = Monitor(config, self.plan, folder, card)
        monitor.trainer.budget = Budget(monitor.trainer.budget.steps, minutes, started)
        monitor.trainer.ignores = self.plan.ignore_label is not None
        monitor.run()
        if val_cases:
            masks = folder.path / _VALIDATION / "masks"
            shard.once(lambda: shutil.copytree(monitor.best / "masks", masks, dirs_exist_ok=True))
            shard.once(lambda: self._report(folder, dict.fromkeys(val_cases, masks)))

    def train_all_folds(self, started: float) -> None:
        """Each fold is a bundle of its own. The root is the first of them, with the others as its ensemble."""
        folds = {fold: RunFolder(self.root.path / f"fold_{fold}") for fold in self.splits}
        masks: dict[Case, Path] = {}
        minutes = self.config["minutes"] and self.config["minutes"] / len(folds)
        for fold, folder in folds.items():
            masks |= dict.fromkeys(self.splits[fold][1], folder.path / _VALIDATION / "masks")
            if not self.shard.once(partial(_is_finished, folder)):
                self.shard.say(f"Fold {fold} of 0 to {len(folds) - 1}")
                self.begin(folder)
                self.train(folder, fold, minutes, started)
                self.shard.once(folder.finish)
                started = time.monotonic()

        def write_ensemble() -> None:
            first, *others = (folder.path for folder in folds.values())
            apply_planned(self.config, self.planned)
            write_configs(self.config, self.plan, self.root.path, ensemble=[path.name for path in others])
            copy_file(first / WEIGHTS, self.root.path / WEIGHTS)
            write_text(
                self.root.path / "docs/README.md", ensemble_card(self.plan, len(folds), self._report(self.root, masks))
            )

        self.shard.once(write_ensemble)

    def _cache(self, config: Config) -> CaseCache:
        folder = self.root.cache if config.values["cache_dir"] is None else config.path("cache_dir")
        recipe = [version("monai_dilated"), config.with_references(["preprocessing"])]
        dims = len(self.planned["roi_size"])
        return CaseCache(folder, recipe, self.plan, config["preprocessing"], dims, config["orientation"])

    def _report(self, folder: RunFolder, masks: dict[Case, Path]) -> list[float]:
        """Write the report of validation cases, given the folder of each one's mask. Returns each label's Dice."""
        pairs = [
            Pair(replace(case.label, name=case.name), source_of(at / case.image.mask_name), case.image)
            for case, at in masks.items()
        ]
        rules = Rules.of_plan(self.plan, orientation=self.config["orientation"])
        scores = Scores(pairs, rules)
        if not scores.ids & rules.names.keys():
            return []
        results = Results(scores, rules, [case.patient or case.name for case in masks])
        return [row["dice"] for row in write_results(results, folder.path / _VALIDATION, pictures=8)["summary"][:-1]]


def _is_finished(folder: RunFolder) -> bool:
    return bool(folder.record().get("finished"))
