"""Seeded inputs, and the comparison with brute force that every backend must pass."""

import random

import torch

from monai_dilated.attention import neighborhood_attention
from tests.attention import reference


def random_case(seed, natten_accepts=False):
    rng = random.Random(seed)
    dims = seed % 3 + 1
    kernel = [rng.choice([3, 5] if natten_accepts else [1, 3, 5, 7, 9]) for _ in range(dims)]
    dilation = [rng.choice([1, 1, 2] if natten_accepts else [1, 1, 2, 3, 5]) for _ in range(dims)]
    if natten_accepts:
        sizes = [w * d + rng.randint(0, (40, 9, 2)[dims - 1]) for w, d in zip(kernel, dilation)]
    else:
        sizes = [rng.randint(1, (150, 24, 9)[dims - 1]) for _ in range(dims)]
    heads, width = rng.randint(1, 3), rng.choice([8, 16, 32] if natten_accepts else [1, 5, 16, 32, 40, 64])
    return tensors(seed, (rng.randint(1, 2), *sizes, heads, width), kernel), kernel, dilation


def tensors(seed, shape, kernel):
    """q, k, v, bias, and a gradient for the output."""
    generator = torch.Generator().manual_seed(seed)
    shapes = [shape] * 3 + [(shape[-2], *(2 * w - 1 for w in kernel)), shape]
    return [torch.randn(s, generator=generator) for s in shapes]


def output_and_gradients(function, inputs, kernel, dilation, dtype=torch.float32, **options):
    *leaves, grad = [x.detach().to(dtype).requires_grad_() for x in inputs]
    out = function(*leaves[:3], kernel, dilation, leaves[3], **options)
    return [out, *torch.autograd.grad(out, leaves, grad)]


def assert_matches_brute_force(inputs, kernel, dilation, backend, dtype=torch.float32, tolerance=2e-5):
    inputs = [x.to(dtype) for x in inputs]
    expected = output_and_gradients(reference.attention, inputs, kernel, dilation, torch.float64)
    inputs = [x.to(device_of(backend)) for x in inputs]
    found = output_and_gradients(neighborhood_attention, inputs, kernel, dilation, dtype, backend=backend)
    for name, a, b in zip(["out", "dq", "dk", "dv", "dbias"], found, expected):
        assert a.dtype == dtype and a.shape == b.shape
        assert (a.cpu() - b).abs().max() <= tolerance * max(1, b.abs().max()), name


def device_of(backend):
    return "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
