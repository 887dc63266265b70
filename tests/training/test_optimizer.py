import copy

import pytest
import torch
from monai.networks.nets import DynUNet
from torch import nn

from monai_dilated import DilatedUNet, STCUNet
from monai_dilated.components import MuonAdamW
from monai_dilated.training.optimizer import orthogonalise


def polar(matrix):
    u, _, vh = torch.linalg.svd(matrix.flatten(1), full_matrices=False)
    return (u @ vh).view(matrix.shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(16, 16), (24, 70), (70, 24)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape, dtype):
    torch.manual_seed(0)
    u, _, vh = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    matrices = u * torch.logspace(0, -1.5, min(shape)) @ vh * torch.tensor([1e-6, 1, 0])[:, None, None]
    found = orthogonalise(matrices.to(dtype)).float()
    assert torch.linalg.matrix_norm(found[:2] - (u @ vh)[:2], 2).max() < 0.25 and not found[2].any()


def test_matrices_follow_muon_and_the_rest_follows_torchs_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(8, 20, 3), nn.Linear(64, 16), nn.Linear(64, 16), nn.Linear(4, 30), nn.LayerNorm(9))
    ours[0].to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    matrices = {layer.weight: 0 for layer in theirs[:3]}
    optimizer = MuonAdamW(ours, 2, lr=0.01, weight_decay=0.5)
    adamw = torch.optim.AdamW([p for p in theirs.parameters() if p not in matrices], 0.01, (0.9, 0.99), weight_decay=0)
    for _ in range(3):
        for one, other in zip(ours.parameters(), theirs.parameters()):
            other.data.copy_(one)
            one.grad = other.grad = torch.randn_like(one)
        optimizer.step()
        adamw.step()
        for one, other in zip(ours.parameters(), theirs.parameters()):
            if other in matrices:
                matrices[other] = 0.9 * matrices[other] + other.grad
                step = polar(other.grad + 0.9 * matrices[other])
                step *= 0.01 * 0.2 / step.square().mean().sqrt()
                assert (other * (1 - 0.01 * 0.5) - one - step).norm() < 0.15 * step.norm()
            else:
                torch.testing.assert_close(one, other)


@pytest.mark.parametrize(
    ("make", "output"),
    [
        (lambda: DilatedUNet(2, 1, 32, 32, (1, 1)), "head.proj"),
        (lambda: DilatedUNet(3, 1, 32, 32, (1, 1), conv_features=8), "path.head"),
        (lambda: STCUNet.light(2, 1, 32), "heads.0"),
        (lambda: DynUNet(2, 1, 32, [3] * 3, [1, 2, 2], [2, 2], [32, 32, 32]), "output_block.conv.conv"),
    ],
)
def test_the_output_layer_learns_faster_even_among_layers_of_its_width(make, output):
    network = make()
    rates = {p: group["lr"] for group in MuonAdamW(network, 32, lr=1).param_groups for p in group["params"]}
    faster = {name for name, p in network.named_parameters() if rates[p] > 1 and "position_bias" not in name}
    assert faster == {f"{output}.weight", f"{output}.bias"}
