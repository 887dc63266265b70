"""What the benchmarks share: a fair timer, and the machine's matrix-product rate."""

import statistics
import time

import torch


def median_seconds(jobs, seconds=2.0, rounds=5):
    """Time a dict of functions in alternating rounds, so that a drift of the machine hits all of them alike."""
    samples = {name: [] for name in jobs}
    for job in jobs.values():
        job()
        job()
    for _ in range(rounds):
        for name, job in jobs.items():
            deadline = time.perf_counter() + seconds / rounds
            while (start := time.perf_counter()) < deadline:
                job()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def matmul_gflops(size=2048):
    """The rate of a large float32 `torch.mm`."""
    a, b, out = torch.randn(3, size, size)
    return 2 * size**3 / median_seconds({"mm": lambda: torch.mm(a, b, out=out)})["mm"] / 1e9
