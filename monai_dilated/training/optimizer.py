"""The recipes' optimiser. torch's own Muon takes no convolutions, and needs bfloat16, which most CPUs lack."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from monai_dilated.runtime import compute_dtype

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_NARROWEST_MATRIX = 16
_ADAM_RMS = 0.2  # of a typical AdamW step, so that one learning rate suits both
# Each is `a s + b s^3 + c s^5`. In turn they take every singular value from 0.01 to 1 to near 1.
_QUINTICS = ((3.9505, -6.3029, 2.6377), (3.7418, -5.5913, 2.3037), (2.8769, -3.1427, 1.2046), (2.8366, -3.0525, 1.2012))
# These have far to go: the output layer's weights, to logits that are sure of a rare label, and the position bias,
# whose entries are logits themselves.
_OUTPUT_GAIN, _POSITION_GAIN = 50, 10


def orthogonalise(matrices: Tensor) -> Tensor:
    """`(n, rows, columns)` with the singular values brought near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for a, b, c in _QUINTICS:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class MuonAdamW(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024) for the weights of a network's inner layers, and AdamW for all else.

    Muon moves a matrix equally far in all directions of its gradient, where AdamW follows the few strongest.

    Args:
        network: any network.
        out_channels: its classes, by which its output layers are known.
        lr: as for AdamW.
        weight_decay: of Muon's matrices alone. It keeps them from growing without bound in a long run.
        momentum: of both methods.
    """

    def __init__(
        self, network: nn.Module, out_channels: int, lr: float = 1e-3, weight_decay: float = 0.1, momentum: float = 0.9
    ) -> None:
        groups = defaultdict(list)
        for name, parameter in network.named_parameters():
            groups[_treatment(network, name, out_channels)].append(parameter)
        super().__init__(
            [{"params": members, "muon": muon, "lr": lr * gain} for (muon, gain), members in groups.items()],
            {"lr": lr, "weight_decay": weight_decay, "momentum": momentum},
        )

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure and closure()
        for group in self.param_groups:
            # Matrices of one shape are worked on as a batch.
            batches = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    batches[group["muon"] and parameter.shape].append(parameter)
            for batch in batches.values():
                (self._muon if group["muon"] else self._adamw)(batch, group)
        return loss

    def _kept(self, name: str, parameters: Sequence[Tensor], new: Callable = torch.zeros_like) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = new(parameter)
        return [self.state[parameter][name] for parameter in parameters]

    def _muon(self, weights: list[Any], group: dict[str, Any]) -> None:
        means, grads = self._kept("mean", weights), [weight.grad for weight in weights]
        torch._foreach_lerp_(means, grads, 1 - group["momentum"])
        ahead = weights[0].new_empty(len(weights), *weights[0].shape, dtype=compute_dtype(weights[0].device, "auto"))
        torch._foreach_copy_(ahead.unbind(), torch._foreach_lerp(grads, means, group["momentum"]))  # Nesterov's
        steps = orthogonalise(ahead.flatten(2))
        rate = group["lr"] * _ADAM_RMS * math.sqrt(max(steps.shape[1:]))
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, steps.contiguous().view(ahead.shape).to(weights[0].dtype).unbind(), alpha=-rate)

    def _adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        means, squares = self._kept("mean", parameters), self._kept("square", parameters)
        counts = self._kept("step", parameters, lambda _: torch.zeros(()))
        adamw(
            parameters, [parameter.grad for parameter in parameters], means, squares, [], counts, foreach=True,
            amsgrad=False, beta1=group["momentum"], beta2=0.99, lr=group["lr"], weight_decay=0, eps=1e-8,
            maximize=False,
        )  # fmt: skip


def _treatment(network: nn.Module, name: str, out_channels: int) -> tuple[bool, float]:
    """Whether a parameter is Muon's, and the factor on its learning rate."""
    owner, _, kind = name.rpartition(".")
    layer = network.get_submodule(owner)
    if not isinstance(layer, _LAYERS):
        return False, _POSITION_GAIN if kind == "position_bias" else 1
    rows, columns = layer.weight.flatten(1).shape
    if rows == out_channels and re.search("head|out|final", owner):
        return False, max(_OUTPUT_GAIN / math.sqrt(columns), 1)
    return kind == "weight" and min(rows, columns) >= _NARROWEST_MATRIX, 1
