"""Fitting a run to the machine: precision and memory."""

import ctypes
import platform

import torch

from monai_dilated.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16")
# For `keep_freed_memory`. Segmenting keeps less, so that the arrays of whole scans go back to the system.
TRAINING_BLOCK, SEGMENTING_BLOCK = 2**30, 2**25


def check_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}.")
    return precision


def uses_bfloat16(device: torch.device, precision: str) -> bool:
    """With "auto", only where the processor has instructions for it: emulated, it is slower than float32."""
    if check_precision(precision) != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device, precision))


def keep_freed_memory(largest_block: int) -> None:
    """Let glibc reuse blocks up to this many bytes. By default it returns them, and each step faults them in anew.

    The setting lasts for the process, so only commands ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, largest_block)
        mallopt(trim_threshold, min(8 * largest_block, 2**31 - 1))
