import pytest
import torch

from monai_dilated.layers.linear import linear


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("with_grad", [False, True])
@pytest.mark.parametrize("tokens", [(1, 5, 3), (2, 31, 33)])
def test_every_route_of_linear_is_torchs_linear(tokens, with_grad, gelu, dtype, tolerance):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(24, *tokens).movedim(0, -1), torch.randn(24, 40).T / 5, torch.randn(80)[::2]
    expected = torch.nn.functional.linear(x.double(), weight.double(), bias.double())
    with torch.set_grad_enabled(with_grad), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        found = linear(x, weight, bias, gelu)
    expected = torch.nn.functional.gelu(expected) if gelu else expected
    assert found.dtype == dtype and (found - expected).abs().max() < tolerance * expected.abs().max()
