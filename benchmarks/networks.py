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


def inference(network, image, bfloat16):
    network = copy.deepcopy(network).eval()

    def job():
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, bfloat16):
            network(image)

    return job


def training(network, image, bfloat16):
    """Forward, cross entropy, backward and AdamW."""
    label = torch.randint(CLASSES, (len(image), *image.shape[2:]))
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)

    def job():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, bfloat16):
            loss = F.cross_entropy(network(image), label)
        loss.backward()
        optimizer.step()

    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--skip", nargs="+", default=[], help="networks or tasks to leave out")
    parser.add_argument("--tuned-peers", action="store_true", help="give MONAI's networks channels-last weights")
    options = parser.parse_args()
    shape, makers = SUITES[options.suite]
    image = torch.randn(options.batch or shape[0], *shape[1:])
    networks = {name: make() for name, make in makers.items() if name not in options.skip}
    for network in networks.values():
        if options.tuned_peers and not isinstance(network, DilatedUNet):
            network.to(memory_format=torch.channels_last if image.ndim == 4 else torch.channels_last_3d)
    print(f"input {tuple(image.shape)}, {torch.get_num_threads()} threads; ms per item (times the first network's)")
    for task in (task for task in (inference, training) if task.__name__ not in options.skip):
        for precision in ("float32", "bfloat16"):
            jobs = {name: task(network, image, precision == "bfloat16") for name, network in networks.items()}
            seconds = median_seconds(jobs, rounds=3)
            ours = next(iter(seconds.values()))
            cells = [f"{name} {value / len(image) * 1e3:.0f} ({value / ours:.2f}x)" for name, value in seconds.items()]
            print(f"{task.__name__:9} {precision:8}", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
