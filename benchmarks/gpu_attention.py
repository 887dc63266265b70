"""The `triton` backend against `tiled` and compiled FlexAttention, all with a learned bias, on each level's shape.

Each shape has a process of its own, so that FlexAttention compiles for all at once. They are timed one at a time.
"""

import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from timing import median_seconds
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from monai_dilated import neighborhood_attention

HEAD_DIM, CALLS = 32, 10
# batch, sizes, heads, kernel, dilation: at 224x224 and at 96x96x96
SHAPES = [(24, (56 >> i,) * 2, 3 << i, 7, d) for i in range(4) for d in sorted({1, 8 >> i})]
SHAPES += [(2, (24 >> i,) * 3, 3 << i, 5, d) for i in range(4) for d in sorted({1, max(4 >> i, 1)})]


def by_group(x, dilation):
    """(B, *spatial, heads, D) -> (B x groups, heads, tokens, D). FlexAttention gets its input so, free of charge."""
    dims = x.ndim - 3
    x = x.reshape(len(x), *(n for size in x.shape[1:-2] for n in (size // dilation, dilation)), *x.shape[-2:])
    x = x.permute(0, *range(2, 2 * dims + 1, 2), -2, *range(1, 2 * dims, 2), -1)
    return x.flatten(0, dims).flatten(2, -2).contiguous()


def flex(length, dims, kernel):
    window, strides = min(kernel, length), [length**i for i in reversed(range(dims))]

    def attends(item, head, query, key):
        inside = query >= 0
        for stride in strides:
            into = key // stride % length - (query // stride % length - kernel // 2).clamp(0, length - window)
            inside = inside & (into >= 0) & (into < window)
        return inside

    mask = create_block_mask(attends, None, None, length**dims, length**dims, "cuda")

    def attend(q, k, v, bias):
        def add_bias(score, item, head, query, key):
            index = 0
            for stride in strides:
                offset = key // stride % length - query // stride % length + kernel - 1
                index = index * (2 * kernel - 1) + offset.clamp(0, 2 * kernel - 2)
            return score + bias[head, index]

        return flex_attention(q, k, v, add_bias, mask)

    return torch.compile(attend, dynamic=False)


def repeated(function):
    def job():
        for _ in range(CALLS):
            function()
        torch.cuda.synchronize()

    return job


def with_backward(function, inputs, grad):
    leaves = [x.detach().requires_grad_() for x in inputs]
    return lambda: torch.autograd.grad(function(*leaves), leaves, grad)


def time_shape(shape, ready, turn):
    batch, sizes, heads, kernel, dilation = shape
    try:
        *qkv, grad = torch.randn(4, batch, *sizes, heads, HEAD_DIM, device="cuda", dtype=torch.bfloat16)
        bias = torch.randn(heads, *[2 * kernel - 1] * len(sizes), device="cuda")

        def ours(backend, q, k, v, bias):
            return neighborhood_attention(q, k, v, kernel, dilation, bias, backend=backend)

        calls = {name: with_backward(partial(ours, name), [*qkv, bias], grad) for name in ("triton", "tiled")}
        grouped = [*(by_group(x, dilation) for x in qkv), bias.flatten(1)]
        peer = flex(sizes[0] // dilation, len(sizes), kernel)
        calls["flex"] = with_backward(peer, grouped, by_group(grad, dilation))
        exact = with_backward(partial(ours, "tiled"), [*(x.float() for x in qkv), bias], grad.float())()[-1].flatten()
        errors = {name: float((call()[-1].flatten() - exact).norm() / exact.norm()) for name, call in calls.items()}
    finally:
        ready.wait()
    with turn:
        seconds = median_seconds({name: repeated(call) for name, call in calls.items()}, seconds=0.15, rounds=3)
        with torch.profiler.profile(acc_events=True) as profile:
            repeated(calls["triton"])()
    kernels = [event for event in profile.key_averages() if event.device_type == torch.autograd.DeviceType.CUDA]
    seconds["busy"] = sum(event.self_device_time_total for event in kernels) / 1e6
    return {name: value / CALLS for name, value in seconds.items()}, errors


def copy_rate():
    source, target = torch.randn(2, 2**28, device="cuda")
    return 2 * CALLS * source.nbytes / median_seconds({"copy": repeated(lambda: target.copy_(source))}, 0.2)["copy"]


def main():
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(SHAPES), context) as pool:
        results = list(pool.map(partial(time_shape, ready=manager.Barrier(len(SHAPES)), turn=manager.Lock()), SHAPES))
    rate = copy_rate()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; a copy moves {rate / 1e12:.2f} TB/s")
    print("Forward with backward in bfloat16, ms. The share is of that rate, over the call and over its kernels.")
    for (batch, sizes, heads, _, dilation), (s, errors) in zip(SHAPES, results):
        # The least traffic: q, k, v and the output forward; those, the output's gradient and three gradients backward.
        floor = 12 * batch * math.prod(sizes) * heads * HEAD_DIM * 2 / rate
        times = ", ".join(f"{name} {value * 1e3:.3f}" for name, value in s.items())
        print(
            f"{batch} x {sizes}, {heads} heads, dilation {dilation}: {times}; "
            f"{min(s['tiled'], s['flex']) / s['triton']:.1f}x; {floor / s['triton']:.0%}, {floor / s['busy']:.0%}"
            + "".join(f"; {name}'s bias gradient is off by {e:.0%}" for name, e in errors.items() if not e < 0.03)
        )
    assert all(errors["triton"] < 0.03 for _, errors in results)


if __name__ == "__main__":
    main()
