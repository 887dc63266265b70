"""Our networks against MONAI's, at equal precision: `python benchmarks/networks.py 2d`."""

import argparse
import copy
from functools import partial

import torch
import torch.nn.functional as F
from monai.networks.nets import DynUNet, SwinUNETR
from timing import median_seconds

from monai_dilated import DilatedUNet

CLASSES = 14


def dynunet(dims, filters):
    strides = [1] + [2] * (len(filters) - 1)
    return DynUNet(dims, 1, CLASSES, [3] * len(filters), strides, strides[1:], filters)


SUITES = {
    "2d": (
        (4, 1, 224, 224),
        {
            "DilatedUNet": partial(DilatedUNet, 2, 1, CLASSES),
            "SwinUNETR": partial(SwinUNETR, 1, CLASSES, feature_size=48, spatial_dims=2),
            "DynUNet": partial(dynunet, 2, (32, 64, 128, 256, 512, 512)),
        },
    ),
    "3d": (
        (1, 1, 96, 96, 96),
        {
            "DilatedUNet": partial(DilatedUNet, 3, 1, CLASSES),
            "with path": partial(DilatedUNet, 3, 1, CLASSES, conv_features=16),
            "DynUNet": partial(dynunet, 3, (32, 64, 128, 256, 320)),
            "SwinUNETR": partial(SwinUNETR, 1, CLASSES, feature_size=48),
        },
    ),
}


def finish(image):
    if image.is_cuda:
        torch.cuda.synchronize()


def inference(network, image, bfloat16):
    network = copy.deepcopy(network).eval()

    def job():
        with torch.no_grad(), torch.autocast(image.device.type, torch.bfloat16, bfloat16):
            network(image)
        finish(image)

    return job


def training(network, image, bfloat16):
    """Forward, cross entropy, backward and AdamW."""
    label = torch.randint(CLASSES, (len(image), *image.shape[2:]), device=image.device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)

    def job():
        with torch.autocast(image.device.type, torch.bfloat16, bfloat16):
            loss = F.cross_entropy(network(image), label, reduction="none").mean()  # a GPU's own mean is slower
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        finish(image)

    return job


def gpu_memory(job, network):
    """What one call needs beyond what stays allocated, plus the weights and AdamW's two copies."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    job()
    weights = sum(parameter.nbytes for parameter in network.parameters())
    return f", {(torch.cuda.max_memory_allocated() - before + 3 * weights) / 1e9:.1f} GB"


def compare(networks, image, skip):
    print(f"input {tuple(image.shape)} on {image.device}; ms per item (times the first network's)")
    for task in (task for task in (inference, training) if task.__name__ not in skip):
        for precision in (name for name in ("float32", "bfloat16") if name not in skip):
            jobs = {name: task(network, image, precision == "bfloat16") for name, network in networks.items()}
            seconds = median_seconds(jobs, seconds=0.5 if image.is_cuda else 2.0, rounds=3)
            ours, cells = next(iter(seconds.values())), []
            for name, value in seconds.items():
                memory = gpu_memory(jobs[name], networks[name]) if image.is_cuda and task is training else ""
                cells.append(f"{name} {value / len(image) * 1e3:.4g} ({value / ours:.2f}x{memory})")
            print(f"{task.__name__:9} {precision:8}", ", ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--batch", type=int, nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--skip", nargs="+", default=[], help="networks, tasks or precisions to leave out")
    parser.add_argument("--tuned-peers", action="store_true", help="give MONAI's networks channels-last weights")
    options = parser.parse_args()
    shape, makers = SUITES[options.suite]
    networks = {name: make().to(options.device) for name, make in makers.items() if name not in options.skip}
    for network in networks.values():
        if options.tuned_peers and not isinstance(network, DilatedUNet):
            network.to(memory_format=torch.channels_last if len(shape) == 4 else torch.channels_last_3d)
    for batch in options.batch or shape[:1]:
        compare(networks, torch.randn(batch, *shape[1:], device=options.device), options.skip)


if __name__ == "__main__":
    main()
