"""A plain MONAI training loop on the Decathlon's hippocampus data. Only the network is ours.

python docs/examples/train_hippocampus.py DATA --network dilated --steps 400
"""

import argparse
import itertools
from pathlib import Path

import torch
from monai import transforms as t
from monai.data import CacheDataset, DataLoader
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric

from monai_dilated import DilatedUNet, STCUNet

NETWORKS = {
    "dilated": lambda: DilatedUNet(spatial_dims=3, in_channels=1, out_channels=3, depths=(2, 2), conv_features=16),
    "stc": lambda: STCUNet.light(spatial_dims=3, in_channels=1, out_channels=3),
}
KEYS = ("image", "label")
PREPARE = [t.LoadImaged(KEYS, ensure_channel_first=True), t.Orientationd(KEYS, "RAS"), t.NormalizeIntensityd("image")]


def cases(data, split):
    scans = sorted((data / f"images{split}").glob("[!.]*.nii.gz"))
    return [{"image": scan, "label": data / f"labels{split}" / scan.name} for scan in scans]


def fit(network, training_cases, steps):
    transform = t.Compose([*PREPARE, t.ResizeWithPadOrCropd(KEYS, (40, 56, 40))])
    loader = DataLoader(CacheDataset(training_cases, transform, progress=False), batch_size=2, shuffle=True)
    loss_function = DiceCELoss(to_onehot_y=True, softmax=True, include_background=False)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.1, anneal_strategy="linear")
    network.train()
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps):
        optimizer.zero_grad()
        loss_function(network(batch["image"]), batch["label"]).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def score(network, test_cases):
    dice = DiceMetric(include_background=False, num_classes=3)
    network.eval()
    for batch in DataLoader(CacheDataset(test_cases, t.Compose(PREPARE), progress=False)):
        dice(network(batch["image"]).argmax(1, keepdim=True), batch["label"])  # each scan at its own size
    return dice.aggregate().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--network", choices=NETWORKS, default="dilated")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    torch.manual_seed(0)
    network = NETWORKS[options.network]()
    fit(network, cases(options.data, "Tr"), options.steps)
    print(f"Mean Dice: {score(network, cases(options.data, 'Ts')):.3f}")
