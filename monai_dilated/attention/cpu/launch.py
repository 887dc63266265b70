"""Compiling kernels, and running them on threads.

Kernels release the GIL and take numbered items from a shared counter. They run on the OpenMP threads that torch
already has: those spin for a while after each torch operation, so a pool of our own would compete with them for
the cores. Numba's own thread pools are never started; they change torch's thread count and do not survive a fork.
"""

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event

# `_nrt=False`: kernels allocate nothing, so they can do without reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_process = os.getpid()

THREADS = 1  # where a counter holds their number: a thread's next item is likely to be that much further on
inlined = numba.njit(forceinline=True, **_INLINED)


def kernel(function: Callable) -> Any:
    """Compile `function(counter, items, ...)` at its first call, and keep the result on disk if there is room."""
    # Numba names the cache after the function, and notices changes to the function's own file only.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += "_" + hashlib.sha256(sources).hexdigest()[:12]
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_OPTIONS)(function)


class _Notice(event.Listener):
    """Numba tells of a compilation, but not of a kernel that it finds on disk."""

    def __init__(self, name: str) -> None:
        self.text = f"Compiling the attention kernel ({name}) for this processor. It takes a few seconds, once.\n"

    def on_start(self, _: event.Event) -> None:
        print(self.text, end="", file=sys.stderr, flush=True)
        self.text = ""

    def on_end(self, _: event.Event) -> None:
        pass


def launch(function: Any, items: int, arguments: Callable[[], tuple]) -> None:
    """Run a kernel over `items` on torch's number of threads. Each thread calls `arguments` for its own scratch."""
    threads = min(torch.get_num_threads(), items)
    counter = np.array([0, threads], np.int64)
    if not function.signatures:  # compile here, where Ctrl-C works
        with event.install_listener("numba:compile", _Notice(function.__name__)):
            function(counter.copy(), 0, *arguments())

    def work() -> None:
        function(counter, items, *arguments())

    if threads <= 1:
        work()
    elif _openmp_parallel is not None and os.getpid() == _process:  # OpenMP's threads do not survive a fork
        _run_on_openmp(work, torch.get_num_threads())  # a smaller team would make OpenMP end the other threads
    else:
        with ThreadPoolExecutor(threads) as pool:
            for future in [pool.submit(work) for _ in range(threads)]:
                future.result()


def _run_on_openmp(work: Callable[[], None], threads: int) -> None:
    errors: list[BaseException] = []
    finished = []

    def task(_: Any) -> None:
        try:
            work()
            finished.append(True)
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    assert _openmp_parallel is not None
    _openmp_parallel(_Task(task), None, threads, 0)
    if errors or not finished:  # only Ctrl-C can end a task before its `try`
        raise errors[0] if errors else KeyboardInterrupt
