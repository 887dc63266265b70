"""Sharing work among the processes that `torchrun` starts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from tqdm import tqdm

from monai_dilated.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    count: int = 1

    def gather(self, value: Any) -> list[Any]:
        """Wait for all processes, and return the value of each."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def map(self, function: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
        """Each process does its share, and all get all results, in order."""
        own = tqdm(items[self.rank :: self.count], title, leave=False, disable=bool(self.rank) or None)
        parts = self.gather([function(item) for item in own])
        return [parts[i % self.count][i // self.count] for i in range(len(items))]

    def once(self, function: Callable[[], Result]) -> Result:
        """The first process does it, and all get its result or its refusal."""
        try:
            outcome: Any = None if self.rank else function()
        except InputError as error:
            outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def say(self, line: str) -> None:
        if not self.rank:
            tqdm.write(line)


_current = Shard()


def current_shard() -> Shard:
    return _current


@contextmanager
def own_shard() -> Iterator[Shard]:
    """A program that has set up `torch.distributed` itself shares out its own work."""
    global _current
    if "TORCHELASTIC_RUN_ID" not in os.environ or dist.is_initialized():
        yield _current
        return
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, timeout=timedelta(days=7))  # one share may take far longer than another
    _current = Shard(dist.get_rank(), dist.get_world_size())
    try:
        yield _current
    finally:
        _current = Shard()
        dist.destroy_process_group()
