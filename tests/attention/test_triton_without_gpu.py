from importlib.util import find_spec

import pytest

from tests.helpers import ROOT, python

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
SCRIPT = ("-m", "tests.attention.triton_without_gpu")


def test_the_kernels_match_brute_force_in_tritons_interpreter():
    result = python(*SCRIPT, "interpret", cwd=ROOT, env={"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""})
    assert result.stdout.count("matches") == 9


def test_the_kernels_compile_to_tensor_core_code_for_ampere_and_hopper(tmp_path):
    result = python(*SCRIPT, "compile", cwd=ROOT, env={"TRITON_CACHE_DIR": str(tmp_path)})
    assert result.stdout == "80 True\n90 True\n" * 6
