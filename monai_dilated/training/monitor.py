"""What happens between steps: the progress bar, validation and saving."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ignite.engine import Events
from tqdm import tqdm

from monai_dilated.bundle.plan import Plan
from monai_dilated.training.trainer import PatchTrainer
from monai_dilated.training.validation import CaseValidator

_BAR = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_MOST_PAUSE = 0.1  # of the time left; a longer validation waits until the end


@dataclass(frozen=True)
class Status:
    progress: float
    steps: int
    dice: np.ndarray | None  # of each label after background, on the validation cases


class Monitor:
    """Validates and saves `stops` times, evenly spread over the run, the last at its end."""

    def __init__(
        self,
        trainer: PatchTrainer,
        validator: CaseValidator | None,
        plan: Plan,
        stops: int,
        save: Callable[[Status], None],
    ) -> None:
        self.trainer, self.validator, self.plan, self.stops, self.save = trainer, validator, plan, stops, save
        self.stops_done, self.pause_s, self.dice = 0, 0.0, ""
        self.most_reserve_s = (trainer.budget.seconds_left() or 0) / 3
        self.loss: float | None = None
        self.bar = tqdm(total=1.0, bar_format=_BAR, smoothing=0, mininterval=1, miniters=0)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)

    def _after_step(self) -> None:
        state, budget = self.trainer.state, self.trainer.budget
        self.loss = state.output["loss"] if self.loss is None else 0.95 * self.loss + 0.05 * state.output["loss"]
        self.bar.set_postfix_str(f"epoch {state.epoch}, loss {self.loss:.3f}{self.dice}", refresh=False)
        self.bar.update(min(budget.progress - self.bar.n, 1 - self.bar.n))
        if not self.stops_done and self.validator is not None:
            # Until one is timed: validation costs about as much for each case as an epoch of training does.
            cases = len(self.validator.cases) / len(self.trainer.patches.volumes)
            budget.reserve_s = min(cases * state.epoch_length * budget.step_s, self.most_reserve_s)
        if int(budget.progress * self.stops) > self.stops_done:
            self.stops_done, left_s = int(budget.progress * self.stops), budget.seconds_left()
            if budget.progress >= 1 or left_s is None or self.pause_s <= _MOST_PAUSE * left_s:
                started = time.monotonic()
                self.save(Status(budget.progress, state.iteration, self._validate()))
                self.pause_s = time.monotonic() - started
                budget.reserve_s = 1.5 * self.pause_s + 1  # the last one is followed by the report
                budget.resume()

    def _validate(self) -> np.ndarray | None:
        if self.validator is None:
            return None
        self.validator.run()
        metrics = self.validator.state.metrics
        self.dice = f", Dice {metrics['mean_dice']:.3f}"
        unseen = ", ".join(label.name for label in self.plan.labels if label.id in metrics["unseen"])
        line = f"Validation at {self.trainer.budget.progress:.0%}: mean Dice {metrics['mean_dice']:.3f}"
        self.bar.write(line + (f"; never predicted: {unseen}" if unseen else ""))
        return metrics["dice"]
