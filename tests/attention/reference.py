"""Neighborhood attention by brute force, written from its definition and sharing no code with the package."""

import itertools

import torch


def neighbours(position, size, kernel, dilation):
    """(position, bias index) of the keys of one query along one axis: the nearest members of its group."""
    group = range(position % dilation, size, dilation)
    nearest = sorted(group, key=lambda key: abs(key - position))[:kernel]
    return [(key, (key - position) // dilation + kernel - 1) for key in nearest]


def attention(q, k, v, kernel, dilation, bias=None, scale=None):
    sizes, rows = q.shape[1:-2], []
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    for query in itertools.product(*map(range, sizes)):
        rows.append(list(itertools.product(*map(neighbours, query, sizes, kernel, dilation))))
    tokens = len(rows)
    number = {position: i for i, position in enumerate(itertools.product(*map(range, sizes)))}
    seen = torch.zeros(tokens, tokens, dtype=torch.bool)
    bias_index = torch.zeros(tokens, tokens, len(sizes), dtype=torch.long)
    for i, row in enumerate(rows):
        keys = [number[tuple(position for position, _ in key)] for key in row]
        seen[i, keys] = True
        bias_index[i, keys] = torch.tensor([[index for _, index in key] for key in row])
    scores = torch.einsum("bihd,bjhd->bhij", q.flatten(1, -3), k.flatten(1, -3)) * scale
    if bias is not None:
        scores = scores + bias[(slice(None), *bias_index.unbind(-1))]
    weights = scores.masked_fill(~seen, -torch.inf).softmax(-1)
    return torch.einsum("bhij,bjhd->bihd", weights, v.flatten(1, -3)).reshape(q.shape)
