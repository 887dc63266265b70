"""Loading and augmentation against a training step and MONAI's transforms: `python benchmarks/loading.py BTCV`.

With `--memory`, the peak memory of a short training run on the data, and on ten altered copies of each case.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from cohort import whole_command
from monai import transforms as t
from monai.data import CacheDataset, list_data_collate
from networks import training
from timing import median_seconds

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import find_config
from monai_dilated.data.cache import CaseCache
from monai_dilated.runtime import TRAINING_BLOCK, compute_dtype, keep_freed_memory
from monai_dilated.training.checks import check_options
from monai_dilated.training.preparation import prepare

KEYS, BATCHES = ("image", "label"), 20


def monai_dataset(cases, plan, roi_size):
    """The same work: a foreground crop with the same margin, one warp, and the same changes of appearance."""
    crop, angle = [n + 2 * int(n * 0.2) for n in roi_size], np.pi / 6
    crop += [3] * (len(roi_size) == 2)
    to_2d = [t.Lambdad("image", lambda x: x[0].movedim(-1, 0)), t.Lambdad("label", lambda x: x[..., 1])]
    transforms = [
        t.LoadImaged(KEYS, ensure_channel_first=True),
        t.Orientationd(KEYS, "RAS"),
        t.Spacingd(KEYS, plan.spacing_mm, mode=("bilinear", "nearest")),
        t.NormalizeIntensityd("image", plan.intensity.mean, plan.intensity.std),
        t.SpatialPadd(KEYS, crop),
        t.ClassesToIndicesd("label", num_classes=len(plan.labels), max_samples_per_class=1000),
        t.RandCropByLabelClassesd(
            KEYS, "label", crop, None, len(plan.labels), indices_key="label_cls_indices", warn=False
        ),
        t.SelectItemsd(KEYS),
        *(to_2d if len(roi_size) == 2 else []),
        t.RandAffined(
            KEYS, roi_size, 0.4, [angle] * 3, scale_range=[0.35] * 3, mode=("bilinear", "nearest"), cache_grid=True
        ),
        t.RandGaussianSmoothd("image", prob=0.15),
        t.RandZoomd("image", 0.15, 0.4, 1.0, "bilinear" if len(roi_size) == 2 else "trilinear"),
        t.RandGaussianNoised("image", 0.15),
        t.RandScaleIntensityd("image", 0.25, 0.15),
        t.RandScaleIntensityFixedMeand("image", 0.25, prob=0.15),
        t.RandAdjustContrastd("image", 0.15, (0.7, 1.4)),
    ]
    files = [{"image": case.image.files[0], "label": case.label.files[0]} for case in cases]
    return CacheDataset(files, t.Compose(transforms), progress=False, copy_cache=False)


def compare(data, roi_size, folder):
    config = Config.read(
        [find_config("dilated_unet_synapse", "train.json")], {"dataset_dir": data, "roi_size": roi_size}
    )
    prepared = prepare(config, check_options(config))
    cache = CaseCache(folder, roi_size, prepared.plan, config["preprocessing"], len(roi_size), None)
    config.update({"plan": prepared.planned, "train#dataset#data": [cache.get(s) for s in prepared.summaries]})
    batches, augment, size = iter(config["train#dataset"]), config["augmentation"], prepared.planned["batch_size"]
    peer = monai_dataset([s.case for s in prepared.summaries], prepared.plan, roi_size)
    order = itertools.cycle(range(len(peer)))

    def ours():
        return [augment(*next(batches).values())[0] for _ in range(BATCHES)]

    def theirs():
        return [list_data_collate([peer[next(order)] for _ in range(size)]) for _ in range(BATCHES)]

    step = training(config["network_def"], ours()[0], compute_dtype(config.device(), "auto") == torch.bfloat16)
    seconds = median_seconds({"ours": ours, "MONAI": theirs, "step": step}, seconds=3, rounds=3)
    own, other = seconds["ours"] / BATCHES, seconds["MONAI"] / BATCHES
    print(f"{size} x {roi_size}: ours {own * 1e3:.1f} ms, {own / (own + seconds['step']):.1%} of a step;", end=" ")
    print(f"MONAI {other * 1e3:.1f} ms ({other / own:.1f}x)", flush=True)


def memory(data, folder):
    for kind, copy in itertools.product(("imagesTr", "labelsTr"), range(10)):
        (folder / "more" / kind).mkdir(parents=True, exist_ok=True)
        for path in (data / kind).iterdir():
            image = nib.load(path)
            values = np.roll(np.asarray(image.dataobj).astype(np.int16), copy, axis=0)
            nib.save(nib.Nifti1Image(values, image.affine), folder / "more" / kind / f"{copy}_{path.name[:-3]}")
    for name, path in (("as it is", data), ("ten times", folder / "more")):
        command = [Path(sys.executable).with_name("monai-dilated"), "train", path, "-o", folder / name]
        seconds, gigabytes = whole_command(*command, "--minutes", "1.5", "--val_fraction", "0.01", "--validations", "1")
        print(f"{name}: {gigabytes:.2f} GB, {seconds:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    keep_freed_memory(TRAINING_BLOCK)  # as the command does
    with tempfile.TemporaryDirectory() as folder:
        if options.memory:
            return memory(options.data, Path(folder))
        for roi_size in ([224, 224], [96, 96, 96]):
            compare(options.data, roi_size, Path(folder))


if __name__ == "__main__":
    main()
