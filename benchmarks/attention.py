"""The attention operator against the machine's limit, `tiled` and NATTEN: `python benchmarks/attention.py`."""

import argparse
import math
import warnings
from functools import partial

import torch
from timing import matmul_gflops, median_seconds, shares

from monai_dilated import neighborhood_attention

HEADS, HEAD_DIM, KERNEL = 3, 32, 7
CASES = [(4, (56, 56), 1), (4, (56, 56), 8), (1, (24, 24, 24), 1)]


def time_case(batch, sizes, dilation, peers):
    q, k, v, grad = (torch.randn(batch, *sizes, HEADS, HEAD_DIM) for _ in range(4))
    bias = torch.randn(HEADS, *[2 * KERNEL - 1] * len(sizes))
    leaves = [x.clone().requires_grad_() for x in (q, k, v, bias)]

    def both(backend):
        torch.autograd.grad(
            neighborhood_attention(*leaves[:3], KERNEL, dilation, leaves[3], None, backend), leaves, grad
        )

    jobs = {}
    for backend in ["cpu", "tiled"] if peers else ["cpu"]:
        jobs[backend] = partial(neighborhood_attention, q, k, v, KERNEL, dilation, bias, None, backend)
        jobs[f"{backend} both"] = partial(both, backend)
    if peers:
        import natten

        jobs["natten"] = partial(getattr(natten, f"na{len(sizes)}d"), q, k, v, kernel_size=KERNEL, dilation=dilation)
    return median_seconds(jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="time the cpu backend alone")
    peers = not parser.parse_args().no_peers
    warnings.simplefilter("ignore")
    rates = matmul_gflops()
    for batch, sizes, dilation in CASES:
        seconds = time_case(batch, sizes, dilation, peers)
        gflops = 4 * batch * math.prod(sizes) * HEADS * HEAD_DIM * KERNEL ** len(sizes) / seconds["cpu"] / 1e9
        print(f"batch {batch}, {sizes}, dilation {dilation}: forward at {shares(gflops, rates)};", end=" ")
        print(f"with backward {seconds['cpu both'] / seconds['cpu']:.1f}x the forward")
        print("   ", ", ".join(f"{name} {value * 1e3:.2f} ms" for name, value in seconds.items()))


if __name__ == "__main__":
    main()
