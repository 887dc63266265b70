"""The speed targets on a CPU, in one run: `python benchmarks/targets.py`."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
from functools import partial

import torch
from networks import SUITES, inference, training
from timing import matmul_gflops, median_seconds, shares
from torch.utils.flop_counter import FlopCounterMode

from monai_dilated import NeighborhoodAttention, neighborhood_attention

SIZES = [(1, 1001), (1, 7, 7), (3, 37, 51), (1, 97, 61), (1, 5, 6, 7), (1, 13, 19, 11)]  # batch first
FIRST_CALLS = """
import time, torch, monai_dilated
q, started = torch.randn(1, 9, 9, 1, 32, requires_grad=True), time.perf_counter()
out = monai_dilated.neighborhood_attention(q, q, q, 3)
print(time.perf_counter() - started)
out.sum().backward()
print(time.perf_counter() - started)
"""


def attention_job(shape, kernel, dilation, backend="cpu"):
    q, k, v = torch.randn(*shape[:-2], 3, *shape[-2:]).unbind(-3)
    bias = torch.randn(shape[-2], *(2 * w - 1 for w in kernel))
    return partial(neighborhood_attention, q, k, v, kernel, dilation, bias, None, backend)


def attention_calls(network, image):
    """The shape, kernel and dilation of each call in a forward pass."""
    calls = []

    def note(layer, inputs):
        calls.append(
            ((*inputs[0].shape[:-1], layer.num_heads, layer.dim // layer.num_heads), layer.kernel_size, layer.dilation)
        )

    hooks = [m.register_forward_pre_hook(note) for m in network.modules() if isinstance(m, NeighborhoodAttention)]
    with FlopCounterMode(display=False) as counter:
        network(image)
    for hook in hooks:
        hook.remove()
    return calls, counter.get_total_flops()


def attention_flop(shape, kernel, dilation):
    """Only the keys that exist count: a short group has a short window."""
    window = math.prod(min(w, math.ceil(n / d)) for n, w, d in zip(shape[1:], kernel, dilation))
    return 4 * math.prod(shape) * window


def against_dynunet(rates):
    shape, makers = SUITES["2d"]
    image, ours = torch.randn(shape), makers["DilatedUNet"]()
    peer = makers["DynUNet"]().to(memory_format=torch.channels_last)
    calls, flop = attention_calls(ours, image)
    flop += sum(itertools.starmap(attention_flop, calls))
    for task, dtype in itertools.product((inference, training), rates):
        jobs = {name: task(net, image, dtype == torch.bfloat16) for name, net in (("ours", ours), ("peer", peer))}
        own, other = median_seconds(jobs, seconds=3, rounds=3).values()
        rate = f"; {shares(flop / own / 1e9, rates[dtype])}" if task is inference else ""
        print(f"{task.__name__}, {dtype}: {own / len(image) * 1e3:.1f} ms an item, {other / own:.2f}x DynUNet{rate}")


def kernel_in_networks(rates):
    for name, (shape, makers) in SUITES.items():
        calls = attention_calls(makers["DilatedUNet"](), torch.randn(shape))[0]
        jobs = list(itertools.starmap(attention_job, calls))
        seconds = median_seconds({"all": lambda jobs=jobs: [job() for job in jobs]})["all"]
        flop = sum(itertools.starmap(attention_flop, calls))
        print(f"attention in the {name} network: {seconds * 1e3:.1f} ms, {shares(flop / seconds / 1e9, rates)}")


def kernel_against_tiled():
    ratios = {}
    for size, width, kernel, dilation in itertools.product(SIZES, (16, 24, 32, 64), (3, 7, 13), (1, 3)):
        call = (*size, 3, width), (kernel,) * (len(size) - 1), dilation
        seconds = median_seconds({name: attention_job(*call, name) for name in ("cpu", "tiled")}, 0.02, rounds=2)
        ratios[call] = seconds["tiled"] / seconds["cpu"]
    ranked = sorted(ratios, key=ratios.get)
    print(f"cpu against tiled on {len(ratios)} shapes: median {ratios[ranked[len(ranked) // 2]]:.1f}x; the lowest:")
    for call in ranked[:3]:
        print(f"    {ratios[call]:.2f}x at shape, kernel, dilation {call}")


def start_up():
    def python(code, **env):
        return subprocess.run(
            [sys.executable, "-c", code], env=os.environ | env, capture_output=True, check=True
        ).stdout

    seconds = median_seconds({name: partial(python, f"import {name}") for name in ("monai", "monai_dilated")}, 0.01)
    print(f"import monai {seconds['monai']:.2f} s; ours adds {seconds['monai_dilated'] / seconds['monai'] - 1:.0%}")
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first", "later"):
            forward, both = map(float, python(FIRST_CALLS, NUMBA_CACHE_DIR=cache).split())
            print(f"{run} run: the kernel is ready in {forward:.1f} s; with its backward pass in {both:.1f} s")


if __name__ == "__main__":
    RATES = {dtype: matmul_gflops(dtype=dtype) for dtype in (torch.float32, torch.bfloat16)}
    against_dynunet(RATES)
    kernel_in_networks(RATES[torch.float32])
    kernel_against_tiled()
    start_up()
