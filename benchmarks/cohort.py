"""A 512x512 CT through our command and through the peers' pipelines.

    python benchmarks/cohort.py MODEL CT outside | scaling | peers

MODEL is abdomen_ct, or another trained bundle. CT is any abdominal scan in Hounsfield units: it is resampled to
512x512x150 voxels of 0.75x0.75x3 mm, with noise so that it compresses like a real one. `peers` needs nnunetv2.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
import torch.nn.functional as F
from timing import timed_method

PEERS, COMMAND = Path(__file__).with_name("peers.py"), Path(sys.executable).with_name("monai-dilated")


def make_scan(source, path, shape=(512, 512, 150), spacing_mm=(0.75, 0.75, 3), repeats=1):
    values = torch.tensor(nib.as_closest_canonical(nib.load(source)).get_fdata(dtype=np.float32))
    block = F.interpolate(values[None, None], shape, mode="trilinear")[0, 0]
    block = (block + 12 * torch.randn(block.shape)).short().numpy()
    nib.save(nib.Nifti1Image(np.tile(block, repeats), np.diag([*spacing_mm, 1])), path)
    return path


def whole_command(*arguments):
    """Seconds from start to exit, and the peak memory in GB."""
    # A child starts from its parent's peak, so a small launcher stands between them.
    launcher = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    launcher += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", launcher, *map(os.fspath, arguments)], capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr[-2000:])
    return time.perf_counter() - started, int(result.stdout) * 1024 / 1e9


def ours(model, scan, folder, *options):
    shutil.rmtree(folder / "masks", ignore_errors=True)
    return whole_command(COMMAND, "segment", scan, "--model", model, "-o", folder / "masks", *options)


def outside_the_network(model, scan, folder):
    """All of `segment`, loading the model and writing the tables included, less the network's forward passes."""
    from peers import zoo_transforms

    from monai_dilated import DilatedUNet, segment
    from monai_dilated.runtime import SEGMENTING_BLOCK, keep_freed_memory

    theirs = zoo_transforms(scan, folder)
    keep_freed_memory(SEGMENTING_BLOCK)  # as the command does
    times, inside = [], []
    DilatedUNet.forward = timed_method(DilatedUNet.forward, inside)
    for repeat in range(3):
        inside.clear()
        started = time.perf_counter()
        segment(scan, model, folder / f"masks{repeat}")
        times.append(time.perf_counter() - started - sum(inside))
    print(f"outside the network: ours {np.median(times):.2f} s, the zoo's transforms {theirs:.1f} s", end=" ")
    print(f"({theirs / np.median(times):.1f}x)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("ct", type=Path)
    parser.add_argument("part", choices=["outside", "scaling", "peers"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scan = make_scan(options.ct, folder / "ct.nii.gz")
        if options.part == "outside":
            return outside_the_network(options.model, scan, folder)
        ours(options.model, scan, folder)  # the kernel's first compile
        seconds, gigabytes = ours(options.model, scan, folder)
        print(f"ours, 150 slices: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
        if options.part == "scaling":
            long = make_scan(options.ct, folder / "long.nii.gz", repeats=10)
            return print("ours, 1500 slices: {:.1f} s, {:.2f} GB".format(*ours(options.model, long, folder)))
        print(
            "ours in float32: {:.1f} s, {:.2f} GB".format(*ours(options.model, scan, folder, "--precision", "float32"))
        )
        for peer in ("nnunet", "zoo"):
            theirs, gigabytes = whole_command(sys.executable, PEERS, peer, scan, folder)
            print(f"{peer}: {theirs:.0f} s ({theirs / seconds:.1f}x), {gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
