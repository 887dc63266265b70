import pytest
import torch

from monai_dilated.attention import natten as natten_backend
from monai_dilated.attention import neighborhood_attention
from tests.attention import reference
from tests.attention.cases import assert_matches_brute_force, device_of, random_case, tensors

TRITON = {"marks": pytest.mark.gpu}
BACKENDS = ["cpu", "tiled", pytest.param("triton", **TRITON)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(60))
def test_output_and_gradients_match_brute_force(seed, backend):
    assert_matches_brute_force(*random_case(seed), backend)


@pytest.mark.parametrize(
    ("backend", "tolerance"), [("cpu", 2**-8), ("tiled", 2**-4), pytest.param("triton", 2**-5, **TRITON)]
)
@pytest.mark.parametrize("seed", range(9))
def test_bfloat16_matches_brute_force(seed, backend, tolerance):
    assert_matches_brute_force(*random_case(seed), backend, torch.bfloat16, tolerance)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("sizes", "kernel", "dilation"),
    [((1700,), (7,), (3,)), ((50, 53), (5, 3), (1, 3)), ((17, 5, 18), (3, 3, 3), (2, 1, 1)), ((1, 1), (7, 7), (8, 8))],
)
def test_inputs_of_several_blocks_or_one_token_match_brute_force(sizes, kernel, dilation, backend):
    assert_matches_brute_force(tensors(0, (1, *sizes, 2, 8), kernel), kernel, dilation, backend)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_output_matches_natten(seed):
    natten = pytest.importorskip("natten", reason="the natten extra is not installed")
    (q, k, v, *_), kernel, dilation = random_case(seed, natten_accepts=True)
    expected = getattr(natten, f"na{len(kernel)}d")(q, k, v, kernel_size=tuple(kernel), dilation=tuple(dilation))
    for backend in ("cpu", "tiled"):
        found = neighborhood_attention(q, k, v, kernel, dilation, backend=backend)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [0.0, -0.3, 30.0])
def test_any_scale_gives_a_stable_softmax(scale, backend):
    q, k, v, bias, _ = tensors(0, (1, 9, 10, 2, 32), (5, 5))
    expected = reference.attention(q.double(), k.double(), v.double(), (5, 5), (1, 1), bias.double(), scale)
    q, k, v, bias = (x.to(device_of(backend)) for x in (q, k, v, bias))
    found = neighborhood_attention(q, k, v, 5, bias=bias, scale=scale, backend=backend)
    torch.testing.assert_close(found.double().cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_strided_and_expanded_tensors_are_read_rightly(backend):
    torch.manual_seed(0)
    q = torch.randn(2, 6, 9, 3, 2, 32)[:, :, :, 1]
    k = torch.randn(32, 2, 9, 6, 2).permute(4, 3, 2, 1, 0)
    v = torch.randn(1, 6, 9, 1, 32).expand(2, 6, 9, 2, 32)
    bias, grad = torch.randn(5, 9, 2).permute(2, 1, 0), torch.ones(()).expand(q.shape)
    assert_matches_brute_force([q, k, v, bias, grad], (5, 3), (1, 2), backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_nan_key_is_not_hidden(dtype, backend):
    q, k, v = (x.to(device_of(backend), dtype) for x in tensors(0, (1, 40, 1, 8), (3,))[:3])
    k[0, 5] = torch.nan
    assert neighborhood_attention(q, k, v, 3, backend=backend)[0, 4:7].isnan().all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_empty_batch_gives_an_empty_result(backend):
    q = torch.zeros(0, 5, 5, 2, 8, device=device_of(backend), requires_grad=True)
    out = neighborhood_attention(q, q, q, 3, backend=backend)
    assert out.shape == torch.autograd.grad(out.sum(), q)[0].shape == q.shape


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel_size": 4}, "kernel_size must be odd"),
        ({"kernel_size": (3, 3, 3)}, "kernel_size must be a positive integer, or 2"),
        ({"kernel_size": 3.0}, "kernel_size must be a positive integer"),
        ({"dilation": 0}, "dilation must be a positive integer"),
        ({"bias": torch.zeros(2, 3, 3)}, r"bias must have shape \(2, 5, 5\)"),
        ({"k": torch.zeros(1, 4, 5, 2, 8)}, "share one shape"),
        ({"v": torch.zeros(1, 4, 4, 2, 8).double()}, "one floating-point dtype"),
        ({"backend": "triton"}, "the tensors are on cpu"),
        ({"backend": "natten", "bias": torch.zeros(2, 5, 5)}, "NATTEN has no position bias"),
        ({"backend": "natten", "dilation": 2}, "as long as kernel times dilation"),
        ({"backend": "natten"}, "needs a GPU|cannot be imported"),
        ({"backend": "gpu"}, "backend must be one of"),
        ({"backend": "cpu"} | dict.fromkeys("qkv", torch.zeros(1, 4, 2, 8).double()), "float32 or bfloat16"),
    ],
)
def test_a_wrong_argument_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        neighborhood_attention(**dict.fromkeys("qkv", torch.zeros(1, 4, 4, 2, 8)) | {"kernel_size": 3} | change)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(9))
def test_float16_on_a_gpu_matches_brute_force(seed):
    assert_matches_brute_force(*random_case(seed), "triton", torch.float16, 2**-8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("seed", "scale"), [(0, 0.4), (1, 0.0), (2, 0.2)])
def test_the_call_of_natten_matches_brute_force(seed, scale):
    pytest.importorskip("natten", reason="the natten extra is not installed")
    (q, k, v, *_), kernel, dilation = random_case(seed, natten_accepts=True)
    found = natten_backend.attend(q, k, v, None, kernel, dilation, scale)  # on a CPU, NATTEN runs its fallback
    torch.testing.assert_close(found, reference.attention(q, k, v, kernel, dilation, None, scale), atol=1e-5, rtol=1e-5)
