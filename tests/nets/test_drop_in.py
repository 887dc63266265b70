"""Both networks, in 2D and 3D, in the places where MONAI's own networks work."""

import copy
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
from monai.data import MetaTensor, decollate_batch, list_data_collate
from monai.inferers import SliceInferer, sliding_window_inference
from monai.losses import DeepSupervisionLoss, DiceCELoss
from monai.networks.nets import UNet

from monai_dilated import DilatedUNet, STCUNet

MAKERS = {
    "dilated": lambda dims, **more: DilatedUNet(dims, 2, 3, 16, (2, 2, 1), kernel_size=3, **more),
    "dilated+path": lambda dims, **more: DilatedUNet(dims, 2, 3, 16, (2, 1, 1), kernel_size=3, conv_features=4, **more),
    "stc": lambda dims, **more: STCUNet(dims, 2, 3, (4, 4, 8, 8), transformer_depth=1, **more),
}
same = torch.testing.assert_close


@pytest.fixture(params=[(name, dims) for name in MAKERS for dims in (2, 3)], ids=lambda p: f"{p[0]}-{p[1]}d")
def make(request):
    torch.manual_seed(0)
    return lambda **more: MAKERS[request.param[0]](request.param[1], **more)


@pytest.fixture
def net(make):
    return make().eval()


@pytest.fixture
def x(net):
    return torch.randn(2, 2, *(19, 24, 9)[: net.spatial_dims])


def gradients(net, x):
    return torch.autograd.grad(net(x).float().square().mean(), list(net.parameters()))


def test_any_size_in_a_batch_of_one_trains(net):
    rng, dims = random.Random(0), net.spatial_dims
    sizes = [
        (1, 1, 1),
        (1, 7, 2),
        (35, 51, 3),
        (32, 96, 1),
        *([rng.randint(1, 20) for _ in range(3)] for _ in range(4)),
    ]
    for size in sizes:
        x = torch.randn(1, 2, *size[:dims])
        for training in (True, False):
            out = net.train(training)(x)
            assert out.shape == (1, 3, *size[:dims]) and out.is_contiguous() and out.isfinite().all()
        assert all(grad.isfinite().all() for grad in gradients(net.train(), x))


def test_the_samples_of_a_batch_do_not_mix(net, x):
    same(net(x)[1:], net(x[1:]), atol=1e-4, rtol=1e-4)


def test_metadata_is_kept_as_monais_unet_keeps_it(net, x):
    batch = list_data_collate([MetaTensor(item, torch.eye(4) * (2 + i), {"case": f"c{i}"}) for i, item in enumerate(x)])
    ours, theirs = net(batch), UNet(net.spatial_dims, 2, 3, (2, 2), (1,))(batch)
    assert isinstance(ours, MetaTensor) and ours.is_batch == theirs.is_batch and ours.requires_grad
    same(ours.as_tensor(), net(x))
    for a, b in zip(decollate_batch(ours), decollate_batch(theirs), strict=True):
        assert a.meta["case"] == b.meta["case"] and a.meta.keys() == b.meta.keys()
        same(a.affine, b.affine)


@torch.no_grad()
def test_monais_inferers_give_the_networks_own_result(net, x):
    doubled = MetaTensor(torch.cat([x, x], dim=2))
    windows = sliding_window_inference(doubled, x.shape[2:], 3, net, overlap=0)
    same(windows.as_tensor(), torch.cat([net(x)] * 2, dim=2), atol=1e-4, rtol=1e-4)
    if net.spatial_dims == 2:
        slices = SliceInferer(roi_size=x.shape[2:], spatial_dim=2)(torch.stack([x, -x], dim=-1), net)
        same(slices[..., 1], net(-x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-4), (torch.float16, 0.02), (torch.bfloat16, 0.1)])
def test_other_precisions_agree_with_float32(net, x, dtype, tolerance):
    expected, cast = net(x), copy.deepcopy(net).to(dtype)
    results = [cast(x.to(dtype))]
    assert all(grad.isfinite().all() for grad in gradients(cast.train(), x.to(dtype)))
    if dtype != torch.float64:
        with torch.autocast("cpu", dtype):
            results.append(net(x))
            loss = net.train()(x).float().square().mean()
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(loss, list(net.parameters())))
    for out in results:
        assert out.dtype == dtype and (out - expected).abs().max() < tolerance * expected.abs().max()


def test_channels_last(net, x):
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    expected = net(x), gradients(net, x)
    net, x = net.to(memory_format=layout), x.to(memory_format=layout)
    same((net(x), gradients(net, x)), expected, atol=1e-4, rtol=1e-4)
    assert net(x).is_contiguous(memory_format=layout)


@pytest.mark.parametrize("channels_are_last", [False, True])
def test_one_channel_gives_the_layout_that_a_convolution_gives(channels_are_last):
    x = torch.randn(2, 8, 12, 1).movedim(-1, 1) if channels_are_last else torch.randn(2, 1, 8, 12)
    assert DilatedUNet(2, 1, 3, 16, (1, 1))(x).stride() == torch.nn.Conv2d(1, 3, 3, padding=1)(x).stride()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_it_compiles_to_one_graph(net, x, backend):
    torch.compiler.reset()
    compiled = torch.compile(net.train(), fullgraph=True, backend=backend)
    same((compiled(x), gradients(compiled, x)), (net(x), gradients(net, x)), atol=1e-3, rtol=1e-3)


def test_deepcopy_and_pickle(net, x):
    expected = net(x)
    assert torch.equal(copy.deepcopy(net)(x), expected) and torch.equal(pickle.loads(pickle.dumps(net))(x), expected)


@pytest.mark.parametrize("deep_supervision", [False, True])
def test_distributed_training_leaves_no_parameter_unused(make, x, deep_supervision):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(make(deep_supervision=deep_supervision))
        for _ in range(2):  # an unused parameter is an error in the second step
            DeepSupervisionLoss(DiceCELoss(to_onehot_y=True, softmax=True))(
                wrapped(x), (x[:, :1] > 0).float()
            ).backward()
        assert all(parameter.grad is not None for parameter in wrapped.parameters())
    finally:
        wrapped = None  # torch deadlocks if the wrapper outlives the group
        dist.destroy_process_group()


def test_deep_supervision_gives_coarser_logits_in_training_alone(make, x):
    net = make(deep_supervision=True)
    strides = (1, 2, 4) if isinstance(net, STCUNet) else (1, 4, 8)
    assert [out.shape for out in net(x)] == [(2, 3, *(-(-n // s) for n in x.shape[2:])) for s in strides]
    assert net.eval()(x).shape == (2, 3, *x.shape[2:])


def test_deterministic_algorithms(net, x):
    torch.use_deterministic_algorithms(True)
    try:
        same(gradients(net.train(), x), gradients(net, x), atol=0, rtol=0)
    finally:
        torch.use_deterministic_algorithms(False)


def test_several_calling_threads(net, x):
    inputs, threads = [x + i for i in range(8)], torch.get_num_threads()
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(net, inputs)), [net(item) for item in inputs])
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@torch.no_grad()
def test_workers_forked_after_the_kernel_has_run(net, x):
    expected = net(x)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    (found,) = torch.utils.data.DataLoader([x], None, collate_fn=lambda item: net(item).detach(), **options)
    same(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_traced_network_needs_no_operator_of_ours(net, x):
    traced = torch.jit.trace(net, x)
    assert "monai_dilated::" not in str(traced.inlined_graph)
    same(traced(-x), net(-x), atol=1e-4, rtol=1e-4)


def test_a_wrong_input_is_named(net, x):
    for wrong in (x[0], x[:, :1], x[..., None], x[..., :0]):
        with pytest.raises(ValueError, match=r"Expected an input of shape \(batch, 2, height, width"):
            net(wrong)
    with pytest.raises(ValueError, match="floating-point"):
        net(x.long())
