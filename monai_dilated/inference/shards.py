"""Sharing a cohort among the processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist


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


@contextmanager
def own_shard() -> Iterator[Shard]:
    """A program that has set up `torch.distributed` itself shares out its own work."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or dist.is_initialized():
        yield Shard()
        return
    dist.init_process_group("gloo", timeout=timedelta(days=7))  # one shard may take far longer than another
    try:
        yield Shard(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
