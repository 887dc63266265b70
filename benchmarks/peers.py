"""The peers' pipelines for `cohort.py`, with random weights, 14 classes and a spacing of 1.5x1.5x2 mm."""

import sys
import time
from pathlib import Path

import torch

CLASSES, SPACING = 14, (1.5, 1.5, 2.0)


def zoo_transforms(scan, folder, infer=None):
    """Run the transforms of the MONAI zoo's SwinUNETR bundle, and return their seconds."""
    from monai import transforms as t

    before = t.Compose(
        [
            t.LoadImaged("image", ensure_channel_first=True),
            t.Orientationd("image", "RAS"),
            t.Spacingd("image", SPACING, mode="bilinear"),
            t.ScaleIntensityRanged("image", -175, 250, 0, 1, clip=True),
        ]
    )
    after = t.Compose(
        [
            t.Activationsd("pred", softmax=True),
            t.Invertd("pred", before, "image", nearest_interp=False),
            t.AsDiscreted("pred", argmax=True),
            t.SaveImaged("pred", output_dir=folder / "zoo", resample=False, print_log=False),
        ]
    )
    started = time.perf_counter()
    item = before({"image": scan})
    seconds = time.perf_counter() - started
    # Without a network: smooth logits whose best class follows the intensity.
    image = item["image"]
    item["pred"] = infer(image[None])[0] if infer else -(image - torch.linspace(0, 1, CLASSES).view(-1, 1, 1, 1)).abs()
    started = time.perf_counter()
    after(item)
    return seconds + time.perf_counter() - started


@torch.no_grad()
def zoo(scan, folder):
    from monai.inferers import SlidingWindowInferer
    from monai.networks.nets import SwinUNETR

    network, inferer = SwinUNETR(1, CLASSES, feature_size=48).eval(), SlidingWindowInferer((96, 96, 96), 1, 0.5)
    zoo_transforms(scan, folder, lambda image: inferer(image, network))


def nnunet(scan, folder):
    """nnU-Net's predictor with its usual 3D network for abdominal CT, one fold and no mirroring."""
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    arguments = {
        "n_stages": 6,
        "features_per_stage": [32, 64, 128, 256, 320, 320],
        "conv_op": "torch.nn.Conv3d",
        "kernel_sizes": [[3] * 3] * 6,
        "strides": [[1] * 3] + [[2] * 3] * 5,
        "n_conv_per_stage": [2] * 6,
        "n_conv_per_stage_decoder": [2] * 5,
        "conv_bias": True,
        "norm_op": "torch.nn.InstanceNorm3d",
        "norm_op_kwargs": {"affine": True},
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    name, imported = "dynamic_network_architectures.architectures.unet.PlainConvUNet", ["conv_op", "norm_op", "nonlin"]
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [128] * 3,
        "spacing": SPACING[::-1],
        "normalization_schemes": ["CTNormalization"],
        "use_mask_for_norm": [False],
        "architecture": {"network_class_name": name, "arch_kwargs": arguments, "_kw_requires_import": imported},
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = {
            "is_seg": kind == "seg",
            "order": order,
            "force_separate_z": None,
        }
    intensity = {"mean": 80, "std": 140, "percentile_00_5": -950, "percentile_99_5": 330}
    plans = PlansManager(
        {
            "transpose_forward": [0, 1, 2],
            "transpose_backward": [0, 1, 2],
            "image_reader_writer": "SimpleITKIO",
            "foreground_intensity_properties_per_channel": {"0": intensity},
            "configurations": {"3d": configuration},
        }
    )
    labels = {"background": 0} | {str(i): i for i in range(1, CLASSES)}
    dataset = {"labels": labels, "channel_names": {"0": "CT"}, "file_ending": ".nii.gz"}
    network = get_network_from_plans(name, arguments, imported, 1, CLASSES, deep_supervision=False)
    predictor = nnUNetPredictor(use_mirroring=False, perform_everything_on_device=False, device=torch.device("cpu"))
    predictor.manual_initialization(
        network, plans, plans.get_configuration("3d"), [network.state_dict()], dataset, "nnUNetTrainer", None
    )
    predictor.predict_single_npy_array(*SimpleITKIO().read_images([str(scan)]), None, str(folder / "nnunet"))


if __name__ == "__main__":
    {"zoo": zoo, "nnunet": nnunet}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
