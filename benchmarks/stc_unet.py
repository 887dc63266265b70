"""STCUNet on one 512x512 slice: its memory, its rate, and where its time goes. `python benchmarks/stc_unet.py`"""

import time
from collections import Counter

import torch
from timing import matmul_gflops, median_seconds, peak_gigabytes, shares
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from monai_dilated import STCUNet


def seconds_by_module(network, image):
    totals = Counter()

    def clock(name, sign):
        return lambda *_: totals.update({name: sign * time.perf_counter()})

    parts = [(type(m).__name__, m) for m in (*network.refine, *(stage.attention for stage in network.decoder))]
    parts += [("plain convolutions", m) for m in (*network.encoder, *(stage.convs for stage in network.decoder))]
    for name, module in [*parts, ("all", network)]:
        module.register_forward_pre_hook(clock(name, -1))
        module.register_forward_hook(clock(name, 1))
    network(image)
    return totals


@torch.no_grad()
def main():
    network, image = STCUNet(2, 1, 3).eval(), torch.randn(1, 1, 512, 512)
    seconds = median_seconds({"forward": lambda: network(image)})["forward"]
    print(f"forward {seconds:.2f} s; the process peaked at {peak_gigabytes():.2f} GB")
    with torch.device("meta"), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        STCUNet(2, 1, 3).eval()(torch.empty(image.shape))
    gflop = counter.get_total_flops() / 1e9
    print(f"{gflop:.0f} GFLOP at {shares(gflop / seconds, matmul_gflops())}")
    print(", ".join(f"{name} {value:.2f} s" for name, value in seconds_by_module(network, image).items()))


if __name__ == "__main__":
    main()
