"""How far a run has come, by steps or by the clock, and the learning rate there."""

import time

_LAUNCH_S = 10  # left over for Python to start and to exit; a second a minute in a short run


class Budget:
    """A run of `steps` steps, or of `minutes` from `started` (on `time.monotonic`), whichever ends first."""

    def __init__(self, steps: int | None, minutes: float | None, started: float) -> None:
        self.steps, self.deadline = steps, None if minutes is None else started + 60 * minutes - min(minutes, _LAUNCH_S)
        self.started = started
        self.reserve_s = 0.0  # kept free at the end, for the last validation and for saving
        self.progress, self.step_s = 0.0, 0.0
        self._last = time.monotonic()

    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    def restore(self, progress: float, elapsed_s: float) -> None:
        """Go on from an earlier start, whose time counts too."""
        self.progress, self.started = progress, self.started - elapsed_s
        self.deadline = None if self.deadline is None else self.deadline - elapsed_s

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - time.monotonic()

    def resume(self) -> None:
        """Call after a pause: the steps that remain share the time that remains."""
        self._last = time.monotonic()

    def advance(self, steps_done: int) -> None:
        now = time.monotonic()
        if self.deadline is not None:
            self.step_s, left_s = now - self._last, self.deadline - self.reserve_s - self._last
            is_last = left_s <= 2 * self.step_s
            self.progress = 1.0 if is_last else self.progress + (1 - self.progress) * self.step_s / left_s
        if self.steps is not None:
            self.progress = max(self.progress, steps_done / self.steps)
        self._last = now


class WarmupPolynomial:
    """The factor on the learning rate: it rises over the first `warmup` of a run, then falls as `(1 - t) ** power`."""

    def __init__(self, warmup: float = 0.05, power: float = 0.9) -> None:
        self.warmup, self.power = warmup, power

    def __call__(self, progress: float) -> float:
        rise = min(0.01 + progress / self.warmup, 1.0) if self.warmup else 1.0
        return rise * (1 - progress) ** self.power
