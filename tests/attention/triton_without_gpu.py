"""`interpret` runs the Triton kernels on the CPU, and `compile` builds them for GPUs. One process cannot do both."""

import sys

import torch

from monai_dilated.attention import triton as backend
from monai_dilated.attention.triton import driver, kernels
from tests.attention.cases import assert_matches_brute_force, random_case, tensors


def interpret():
    """The interpreter's bfloat16 products are wrong, so float16 stands for both half precisions."""
    backend.why_not = lambda *_: None
    for seed in range(9):
        dtype, tolerance = (torch.float32, 2e-5) if seed < 6 else (torch.float16, 2**-8)
        assert_matches_brute_force(*random_case(seed), "triton", dtype, tolerance)
        print("matches")
    assert_matches_brute_force(tensors(0, (1, 1, 1, 2, 8), (7, 7)), (7, 7), (8, 8), "triton")


def compile():
    import triton
    from triton.backends.compiler import GPUTarget

    cases = [((56, 56, 32), (7, 7), "bf16"), ((24, 24, 24, 32), (5, 5, 5), "fp16"), ((99, 40), (9,), "fp32")]
    for shape, kernel, dtype in cases:
        constants = driver.build_tiling(shape, kernel, (1,) * len(kernel), torch.device("cpu")).constants
        types = dict.fromkeys(("q", "k", "v", "out", "grad"), f"*{dtype}") | {"table": "*i32", "scale": "fp32"}
        types |= dict.fromkeys(("bias", "log_sums", "grad_q", "grad_k", "grad_v", "grad_bias"), "*fp32")
        for function, fixed in ((kernels.forward, constants), (kernels.backward, constants | {"BIAS_COPIES": 4})):
            signature = {name: "constexpr" if name in fixed else types.get(name, "i32") for name in function.arg_names}
            for capability in (80, 90):
                source, target = (
                    triton.compiler.ASTSource(function, signature, fixed),
                    GPUTarget("cuda", capability, 32),
                )
                built = triton.compile(source, target, driver.OPTIONS)
                print(capability, "mma" in built.asm["ptx"] and len(built.asm["cubin"]) > 0)


if __name__ == "__main__":
    {"interpret": interpret, "compile": compile}[sys.argv[1]]()
