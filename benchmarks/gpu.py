"""All GPU tests, then all GPU benchmarks: `python benchmarks/gpu.py`. The first failure ends it."""

import subprocess
import sys
import time
from pathlib import Path

STEPS = [
    "-m pytest -q -m gpu --numprocesses auto --maxprocesses 12",
    "benchmarks/gpu_attention.py",
    "benchmarks/networks.py 2d --device cuda --batch 24 6 --skip float32 --tuned-peers",
    "benchmarks/networks.py 3d --device cuda --batch 2 --skip float32 --tuned-peers",
]

if __name__ == "__main__":
    started = time.monotonic()
    for step in STEPS:
        print(f"\n{time.monotonic() - started:.0f} s: python {step}", flush=True)
        if code := subprocess.run([sys.executable, *step.split()], cwd=Path(__file__).parents[1]).returncode:
            sys.exit(code)
    print(f"\nDone in {time.monotonic() - started:.0f} s.")
