"""Fitting a run to the machine: precision and memory."""

import ctypes
import platform

import torch

from monai_dilated.errors import InputError

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
# For `keep_freed_memory`. Segmenting keeps less, so that the arrays of whole scans go back to the system.
TRAINING_BLOCK, SEGMENTING_BLOCK = 2**30, 2**25


def check_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}.")
    return precision


def compute_dtype(device: torch.device, precision: str) -> torch.dtype:
    """With "auto", bfloat16 only where the processor has instructions for it: emulated, it is slower."""
    if check_precision(precision) == "float16" and device.type != "cuda":
        raise InputError("precision float16 is for GPUs. Use auto.")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, precision: str) -> torch.autocast:
    dtype = compute_dtype(device, precision)
    is_mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_mixed else None, is_mixed)


def keep_freed_memory(largest_block: int) -> None:
    """Let glibc reuse blocks up to this many bytes. By default it returns them, and each step faults them in anew.

    The setting lasts for the process, so only commands ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, largest_block)
        mallopt(trim_threshold, min(8 * largest_block, 2**31 - 1))
