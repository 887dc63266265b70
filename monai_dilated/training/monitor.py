"""What happens between steps: the progress bar, validation, checkpoints, and stopping on a signal."""

import math
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ignite.engine import Events
from tqdm import tqdm

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import WEIGHTS
from monai_dilated.bundle.plan import Plan
from monai_dilated.bundle.writer import write_weights
from monai_dilated.io.atomic import copy_file, write_text
from monai_dilated.shards import current_shard
from monai_dilated.training.folder import RunFolder
from monai_dilated.training.history import History
from monai_dilated.training.trainer import PatchTrainer
from monai_dilated.training.validation import CaseValidator

_BAR = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_MOST_PAUSE = 0.1  # of the time left; a longer validation waits until the end
_LOG_EVERY_S = 15


@dataclass
class Standing:
    """All of the monitor that a checkpoint keeps."""

    stops_done: int = 0
    pause_s: float = 0.0
    best_step: int = 0
    best_dice: float = -1.0
    dice_by_label: list[float] = field(default_factory=list)  # at the best step
    loss: float = math.nan  # smoothed
    history: list[dict[str, float]] = field(default_factory=list)


class Monitor:
    """Runs a trainer. `validations` times, the last at the end, it validates, and the best weights become the model."""

    def __init__(self, config: Config, plan: Plan, folder: RunFolder, card: Callable[[float, Standing], str]) -> None:
        self.trainer: PatchTrainer = config["train#trainer"]
        self.validator: CaseValidator = config["validate#evaluator"]
        self.stops, self.checkpoint_s = config["validations"], 60 * config["checkpoint_minutes"]
        self.plan, self.folder, self.card, self.shard = plan, folder, card, current_shard()
        self.half_weights = config["half_weights"]
        self.tensorboard, self.standing, self.signal = config["tensorboard"] and not self.shard.rank, Standing(), 0

    @property
    def best(self) -> Path:
        """The folder with the best step's weights and validation masks."""
        return self.folder.work / "stops" / str(self.standing.best_step)

    def run(self) -> None:
        if checkpoint := self.folder.load_checkpoint():
            self.trainer.restore(checkpoint["trainer"])
            self.standing = Standing(**checkpoint["standing"])
            self.shard.say(f"Resuming at {self.trainer.budget.progress:.0%}.")
            self.shard.once(self._publish)
        budget, self.history = self.trainer.budget, History(self.folder.work, self.standing.history, self.tensorboard)
        self.most_reserve_s, self.saved_at = (budget.seconds_left() or 0) / 3, time.monotonic()
        self.logged_at = self.saved_at
        self.trainer.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)
        options = {
            "bar_format": _BAR,
            "smoothing": 0,
            "mininterval": 1,
            "miniters": 0,
            "disable": bool(self.shard.rank),
        }
        with ExitStack() as stack:
            self.bar = stack.enter_context(tqdm(total=1.0, initial=budget.progress, **options))
            stack.enter_context(self._catching_signals())
            stack.callback(self.history.close)
            if budget.progress < 1:
                self.trainer.run()
        if budget.progress < 1:
            self.shard.say(f"Stopped at {budget.progress:.0%} and saved. Repeat the same command to go on.")
            raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)

    def _after_step(self) -> None:
        state, budget, standing = self.trainer.state, self.trainer.budget, self.standing
        loss, now, dice = state.output["loss"], time.monotonic(), math.nan
        standing.loss = loss if math.isnan(standing.loss) else 0.9 * standing.loss + 0.1 * loss
        # The first process's clock decides for all, and a signal to any stops all.
        left_s = budget.seconds_left()
        views = self.shard.gather(
            (budget.progress, left_s is None or standing.pause_s <= _MOST_PAUSE * left_s, self.signal)
        )
        (budget.progress, can_pause, _), caught = views[0], max(view[2] for view in views)

        is_stop = int(budget.progress * self.stops) > standing.stops_done
        standing.stops_done = int(budget.progress * self.stops)
        is_stop = is_stop and (can_pause or budget.progress >= 1)
        if is_stop:
            dice = self._validate()
        if not self.shard.rank:
            if is_stop or state.iteration == 1 or now - self.logged_at > max(_LOG_EVERY_S, budget.elapsed_s() / 200):
                self.logged_at, rate = now, self.trainer.optimizer.param_groups[0]["lr"]
                self.history.add(state.iteration, state.epoch, budget.elapsed_s() / 60, rate, standing.loss, dice)
            if is_stop or caught or now - self.saved_at > self.checkpoint_s:
                self._save(publish=is_stop)
        if is_stop:
            standing.pause_s = time.monotonic() - now
        self._reserve_time()
        budget.resume()

        best = f", best Dice {standing.best_dice:.3f}" if standing.best_dice >= 0 else ""
        self.bar.set_postfix_str(f"epoch {state.epoch}, loss {standing.loss:.3f}{best}", refresh=False)
        self.bar.update(min(budget.progress - self.bar.n, 1 - self.bar.n))
        if caught or budget.progress >= 1:
            self.signal = caught
            self.trainer.terminate()

    def _reserve_time(self) -> None:
        """For the last validation and the report. Until one is timed, a case is taken to cost its share of an epoch."""
        budget, share = self.trainer.budget, len(self.validator.cases) / len(self.trainer.patches.data)
        guess_s = min(share * self.trainer.state.epoch_length * budget.step_s, self.most_reserve_s)
        budget.reserve_s = 1.5 * self.standing.pause_s + 1 if self.standing.pause_s else guess_s

    def _validate(self) -> float:
        standing, step = self.standing, self.trainer.state.iteration
        stop, dice = self.folder.work / "stops" / str(step), math.nan
        if self.validator.cases:
            self.validator.mask_dir = stop / "masks"
            self.validator.run()
            metrics = self.validator.state.metrics
            dice = metrics["mean_dice"]
            unseen = [label.name for label in self.plan.labels if label.id in metrics["unseen"]]
            line = f"Validation at {self.trainer.budget.progress:.0%}: mean Dice {dice:.3f}"
            self.shard.say(line + (f"; never predicted: {', '.join(unseen)}" if unseen else ""))
        if not dice < standing.best_dice:  # with nothing to score, the latest is best
            standing.best_step = step
            if not math.isnan(dice):
                standing.best_dice, standing.dice_by_label = dice, metrics["dice"].tolist()
            if not self.shard.rank:
                write_weights(self.trainer.network, stop, self.half_weights)
        return dice

    def _save(self, publish: bool) -> None:
        """The checkpoint comes first: whenever a kill falls, it names a best step whose files are whole."""
        self.folder.save_checkpoint({"trainer": self.trainer.snapshot(), "standing": asdict(self.standing)})
        self.saved_at = time.monotonic()
        if publish:
            self._publish()

    def _publish(self) -> None:
        if self.standing.best_step:
            copy_file(self.best / WEIGHTS, self.folder.path / WEIGHTS)
            write_text(self.folder.path / "docs/README.md", self.card(self.trainer.budget.progress, self.standing))
        for stop in set(self.best.parent.glob("*")) - {self.best}:
            shutil.rmtree(stop)

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM end the run after this step. A second Ctrl-C ends it at once."""

        def note(number: int, _: object) -> None:
            if self.signal and number == signal.SIGINT and self.shard.count == 1:  # torchrun itself sends two
                raise KeyboardInterrupt
            self.signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
