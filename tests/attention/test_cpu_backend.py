"""What the CPU kernel promises beyond the right numbers."""

import os
import platform
import shutil
import sys

import pytest
import torch

from monai_dilated import neighborhood_attention
from tests.attention.cases import output_and_gradients, tensors
from tests.helpers import ROOT, python

SMALL_CALL = """
import torch
from monai_dilated import neighborhood_attention
from monai_dilated.attention.cpu import kernels
q = torch.randn(1, 9, 2, 8)
torch.testing.assert_close(*(neighborhood_attention(q, q, q, 3, backend=b) for b in ("cpu", "tiled")))
print(sum(kernels.forward.stats.cache_hits.values()))
"""


@pytest.fixture
def restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_results_are_the_same_bits_on_any_threads(restore_threads, monkeypatch):
    from monai_dilated.attention.cpu import launch

    inputs, results = tensors(0, (2, 60, 70, 2, 32), (7, 7)), []
    for threads, openmp in [(1, True), (2, True), (5, True), (3, False)]:
        if not openmp:
            monkeypatch.setattr(launch, "_openmp_parallel", None)
        torch.set_num_threads(threads)
        results.append(output_and_gradients(neighborhood_attention, inputs, 7, 1, backend="cpu"))
        assert torch.get_num_threads() == threads
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other))


@pytest.mark.parametrize("threads", [1, 3])
def test_torchs_thread_count_is_obeyed(threads, restore_threads):
    import threading

    from monai_dilated.attention.cpu.launch import launch

    def kernel(counter, items):
        used.add(threading.get_ident())
        barrier.wait(timeout=20)

    used, barrier, kernel.signatures = set(), threading.Barrier(threads), ["compiled"]
    torch.set_num_threads(threads)
    launch(kernel, 100, tuple)
    assert len(used) == threads


def test_only_the_inputs_are_kept_for_the_backward_pass():
    *leaves, _ = (x.requires_grad_() for x in tensors(0, (1, 20, 20, 2, 32), (7, 7)))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()) or x, lambda x: x):
        neighborhood_attention(*leaves[:3], 7, bias=leaves[3], backend="cpu")
    assert list(filter(None, saved)) == [x.data_ptr() for x in leaves]  # an empty tensor has no address


def test_the_operator_passes_torchs_own_checks():
    *leaves, _ = (x.requires_grad_() for x in tensors(0, (2, 5, 6, 2, 8), (3, 5)))
    results = torch.library.opcheck(torch.ops.monai_dilated.attention.default, ("cpu", *leaves, [3, 5], [1, 2], 0.3))
    assert set(results.values()) == {"SUCCESS"}


def test_a_second_derivative_is_refused():
    q = torch.randn(1, 9, 2, 8, requires_grad=True)
    (grad,) = torch.autograd.grad(neighborhood_attention(q, q, q, 3).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="backend='tiled'"):
        grad.sum().backward()


def test_the_cache_is_used_until_any_kernel_source_changes(tmp_path):
    shutil.copytree(ROOT / "monai_dilated", tmp_path / "monai_dilated", ignore=shutil.ignore_patterns("*.nb?"))
    hits = [python("-c", SMALL_CALL, cwd=tmp_path).stdout for _ in range(2)]
    with (tmp_path / "monai_dilated/attention/cpu/vectors.py").open("a") as file:
        file.write("# changed\n")
    assert [*hits, python("-c", SMALL_CALL, cwd=tmp_path).stdout] == ["0\n", "1\n", "0\n"]


def test_the_kernel_runs_where_no_cache_can_be_written():
    no_folder = "import numba.core.caching as c; c.CacheImpl._locator_classes = []\n"
    assert python("-c", no_folder + SMALL_CALL).stdout == "0\n"


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="compiles for x86-64")
def test_eight_lanes_match_brute_force_with_avx2(tmp_path):
    env = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": os.fspath(tmp_path)}
    script = """
import torch
from monai_dilated.attention.cpu import kernels
from tests.attention.cases import assert_matches_brute_force, random_case
for seed in range(24):
    assert_matches_brute_force(*random_case(seed), "cpu")
assert_matches_brute_force(*random_case(1), "cpu", torch.bfloat16, 2**-8)
code = kernels.forward.inspect_asm(kernels.forward.signatures[0])
print(kernels.LANES, "vfmadd" in code and "ymm" in code, "zmm" in code)

# The same code must also be something that LLVM can turn into Arm's vector instructions.
import re
from llvmlite import binding
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
try:
    arm = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
except RuntimeError:
    print("no Arm target")
else:
    for kernel in (kernels.forward, kernels.backward):
        text = re.sub(r"^target (triple|datalayout).*", "", kernel.inspect_llvm(kernel.signatures[0]), flags=re.M)
        print("fmla" in arm.emit_assembly(binding.parse_assembly(text)))
"""
    x86, *arm = python("-c", script, cwd=ROOT, env=env).stdout.splitlines()
    assert x86 == "8 True False"
    assert arm in (["True", "True"], ["no Arm target"])
