import copy
import os

import numpy as np
import pytest
import torch

from monai_dilated import DilatedUNet, STCUNet, neighborhood_attention, segment, train
from monai_dilated.attention import triton
from monai_dilated.demo import SMALL_RECIPE
from tests.attention.cases import tensors
from tests.helpers import RECIPE, dice, python, refused, voxels

pytestmark = pytest.mark.gpu
ORGANS = [1, 2, 3, 4]


@pytest.fixture(autouse=True)
def exact_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def little_memory():
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    yield lambda megabytes: torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + megabytes * 2**20) / total
    )
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_operator_is_registered_rightly():
    leaves = [x.cuda().requires_grad_() for x in tensors(0, (2, 9, 7, 2, 32), (3, 5))[:4]]
    results = torch.library.opcheck(torch.ops.monai_dilated.attention.default, ("triton", *leaves, [3, 5], [1, 2], 0.3))
    assert set(results.values()) == {"SUCCESS"}


def test_triton_is_the_default_unless_determinism_is_asked_for():
    q = torch.randn(1, 9, 9, 2, 32, device="cuda", requires_grad=True)
    assert "monai_dilated" in neighborhood_attention(q, q, q, 3).grad_fn.name()
    torch.use_deterministic_algorithms(True)
    try:
        assert "deterministic" in triton.why_not(q)
    finally:
        torch.use_deterministic_algorithms(False)


def test_without_a_c_compiler_tiled_serves(tmp_path):
    script = """
import torch
from monai_dilated.attention import neighborhood_attention, triton
q = torch.ones(1, 9, 2, 32, device="cuda")
print(triton.why_not(q), round(neighborhood_attention(q, q, q, 3).mean().item(), 3))
"""
    result = python("-c", script, env={"CC": os.devnull, "TRITON_CACHE_DIR": str(tmp_path)})
    assert result.stdout.startswith("Triton cannot launch") and result.stdout.endswith("1.0\n")


def test_tensors_past_two_gigaelements_are_indexed_rightly():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("it needs 12 GB on the GPU")
    q = torch.randn(1, 8192, 8200, 1, 32, device="cuda", dtype=torch.bfloat16)
    corner = q[:, -20:, -20:].float()
    expected = neighborhood_attention(corner, corner, corner, 5, backend="tiled")[:, -10:, -10:]
    torch.testing.assert_close(
        neighborhood_attention(q, q, q, 5)[:, -10:, -10:].float(), expected, atol=0.05, rtol=0.02
    )


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize(
    "make", [lambda d: DilatedUNet(d, 1, 3, 32, (2, 2), conv_features=4), lambda d: STCUNet.light(d, 1, 3)]
)
def test_networks_give_the_cpus_logits_and_gradients(make, dims):
    torch.manual_seed(0)
    network, image = make(dims), torch.randn(2, 1, *(37, 50, 20)[:dims])
    results = []
    for device in ("cpu", "cuda"):
        moved = copy.deepcopy(network).to(device)
        logits = moved(image.to(device))
        grads = torch.autograd.grad(logits.square().mean(), list(moved.parameters()))
        results.append([logits.detach().cpu(), torch.cat([grad.flatten() for grad in grads]).cpu()])
    for expected, found in zip(*results):
        assert (found - expected).norm() < 0.01 * expected.norm()


def test_the_network_compiles_as_one_graph():
    network, image = DilatedUNet(2, 1, 3, 32, (2, 2)).cuda(), torch.randn(2, 1, 40, 40, device="cuda")
    torch.testing.assert_close(torch.compile(network, fullgraph=True, backend="aot_eager")(image), network(image))


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_model_trained_on_the_gpu_gives_the_same_mask_on_the_cpu(dataset, scan, tmp_path, precision):
    model = train(dataset, tmp_path / "run", epochs=30, precision=precision, **SMALL_RECIPE)
    on_gpu, on_cpu = voxels(segment(scan, model, precision=precision)), voxels(segment(scan, model, device="cpu"))
    assert min(dice(on_gpu, on_cpu, ORGANS)) > 0.98
    assert all(value.is_cpu for value in torch.load(model / "models/model.pt", weights_only=True).values())


def test_segmenting_goes_on_when_the_gpu_runs_out_of_memory(dataset, scan, tmp_path, little_memory):
    model = train(dataset, tmp_path / "run", epochs=10, **SMALL_RECIPE)
    options = {"inferer#batch_size": 64, "inferer#roi_size": [512, 512], "precision": "float32"}
    expected = voxels(segment(scan, model, **options))
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    little_memory(150)
    assert np.mean(voxels(segment(scan, model, **options)) == expected) > 0.9999
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_training_names_the_option_to_lower_when_the_gpu_runs_out_of_memory(dataset, tmp_path, little_memory):
    little_memory(200)
    with refused(r"ran out of memory.*--batch_size \(it is 512\)"):
        train(dataset, tmp_path / "run", epochs=1, **SMALL_RECIPE | {"batch_size": 512})


def test_training_runs_under_torchrun(dataset, tmp_path):
    options = [f"--{key}={value}".replace(" ", "") for key, value in SMALL_RECIPE.items()]
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", "gpu", "-m", "monai.bundle", "run")
    folders = ("--dataset_dir", dataset, "--output_dir", tmp_path / "run")
    python(*launcher, "--config_file", RECIPE / "configs/train.json", *folders, "--epochs=2", *options)
    assert (tmp_path / "run/models/model.pt").is_file()
