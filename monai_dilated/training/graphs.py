"""Replaying a network's passes as CUDA graphs. A fast GPU otherwise waits for Python most of each step."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def graphed(network: nn.Module, image: Tensor) -> Callable[[Tensor], Tensor | list[Tensor]]:
    """The network in training mode, for batches shaped like `image`. Call it under an autocast that keeps no casts."""
    buffers = [buffer.clone() for buffer in network.buffers()]
    with torch.random.fork_rng([image.device]), torch.cuda.device(image.device):
        # The wrapper's forward is the one that gets replaced, so validation can use the network as before.
        replay = torch.cuda.make_graphed_callables(nn.Sequential(network), (image.clone(),), allow_unused_input=True)
    for buffer, before in zip(network.buffers(), buffers):  # the trial passes moved the batch norms' statistics
        buffer.copy_(before)
    return replay  # type: ignore[return-value]
