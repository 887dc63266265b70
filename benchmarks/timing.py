"""What the benchmarks share: a fair timer, and the machine's matrix-product rate."""

import statistics
import time
from pathlib import Path

import torch


def median_seconds(jobs, seconds=2.0, rounds=5):
    """Time a dict of functions in alternating rounds, so that a drift of the machine hits all of them alike."""
    samples = {name: [] for name in jobs}
    for job in jobs.values():
        job()
    for _ in range(rounds):
        for name, job in jobs.items():
            deadline = time.perf_counter() + seconds / rounds
            while (start := time.perf_counter()) < deadline:
                job()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def timed_method(method, seconds):
    """`method`, but it appends the time of each call to `seconds`."""

    def timed(*arguments):
        started = time.perf_counter()
        result = method(*arguments)
        seconds.append(time.perf_counter() - started)
        return result

    return timed


def matmul_gflops(size=2048, dtype=torch.float32):
    """The rate of a large matrix product: by `torch.mm`, and as a 1x1 convolution, which can be faster."""
    a, b, out = torch.randn(3, size, size).to(dtype)
    picture, weight = a.view(1, -1, 32, size).permute(0, 3, 1, 2), b.view(size, size, 1, 1)
    jobs = {"torch.mm": lambda: torch.mm(a, b, out=out), "1x1 convolution": lambda: torch.conv2d(picture, weight)}
    rates = {name: 2 * size**3 / seconds / 1e9 for name, seconds in median_seconds(jobs).items()}
    listed = ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items())
    print(f"{dtype} matrix product on {torch.get_num_threads()} threads, in GFLOP/s: {listed}")
    return rates


def shares(gflops, rates):
    return f"{gflops:.0f} GFLOP/s (" + ", ".join(f"{gflops / rate:.0%} of {name}" for name, rate in rates.items()) + ")"


def peak_gigabytes():
    """The most memory that this process has held (Linux)."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
