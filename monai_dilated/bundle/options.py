"""The options of the bundles, for `--help` and for telling a mistyped one."""

from collections.abc import Mapping
from typing import Any

_SHARED = {
    "device": "cpu, cuda, cuda:1, ...; by default a GPU if there is one",
    "precision": "float32, bfloat16, or auto: bfloat16 where the processor has it",
    "orientation": "for NIfTI headers that leave left and right open: sform, qform, or axis codes such as LPS",
    "check_values": "refuse scans that are not in Hounsfield units, if the model is for CT",
    "mirror": "average over mirror images, along the axes that training mirrored",
}

TRAIN_OPTIONS = {
    "dataset_dir": "a folder of scans and labels, or a CSV file or MONAI datalist of them",
    "output_dir": "a new folder for the trained bundle, or that of an unfinished run",
    "epochs": "passes over the training slices; 100 if neither this nor minutes is given",
    "minutes": "fit the whole run, preparation and validation included, into this time",
    "pretrained": "true for ImageNet weights from Swin-T, a file of them, or false for none",
    "batch_size": "patches in a step, for each process; by default 6 in 2D and 2 in 3D, or what fits the memory",
    "learning_rate": "the highest learning rate",
    "roi_size": "the patch: two lengths for axial slices, three for 3D; by default from the data",
    "context_slices": "neighbouring slices on each side that a 2D network sees",
    "spacing_mm": "the network's voxel size; by default from the data",
    "whole_slices": "resize each slice to roi_size, whatever its spacing",
    "clip": "the lowest and highest voxel value; by default from the data for CT, and none otherwise",
    "modality": "CT, or anything else to standardise each scan by itself; by default from the data",
    "labels": """the labels' names: a dataset.json, or such as '{"1": "liver"}'""",
    "merge_labels": """labels to learn as one, such as '{"kidneys": [2, 3]}'""",
    "ignore_label": "the id that marks voxels that were not annotated",
    "keep_labels": "the label ids to learn; the others become background",
    "flip_axes": "axes to mirror at random: 0 left-right, 1 front-back, 2 head-foot",
    "swap_sides": "swap left and right labels when mirroring along axis 0",
    "val_fraction": "the share of cases kept for validation",
    "fold": "validate on this fold, from 0; or all, to train every fold and leave an ensemble",
    "folds": "the number of folds",
    "finetune": "a trained bundle whose network and weights to start from",
    "cache_dir": "where to keep the preprocessed cases, and leave them for other runs",
    "checkpoint_minutes": "how often the run is saved for resuming",
    "tensorboard": "also log to TensorBoard",
    "validations": "how often in a run the model is validated and saved",
    "seed": "decides the split, the first weights and the patches",
} | _SHARED

SEGMENT_OPTIONS = {
    "dataset_dir": "a scan, a folder (searched in depth), a .txt file with a path on each line, or a list of these",
    "output_dir": "the folder for the masks",
    "preview": "also save a picture of each case",
    "probabilities": "also save each label's probabilities",
    "largest_component": "keep only the largest piece of each label",
    "ensemble": "a list of further bundles, trained on the same data, to average with this one",
} | _SHARED


EVALUATE_OPTIONS = {
    "mask_dir": "the masks to score, from any tool",
    "truth_dir": "the label files, named like the masks",
    "output_dir": "the folder for the tables and the report",
    "dataset_dir": "the scans, for the report's pictures; by default imagesTs beside labelsTs, and the like",
    "labels": "a dataset.json with the labels' names; by default the one beside the folder of label files",
    "regions": """unions of labels to score too, such as '{"kidneys": [2, 3]}'""",
    "patients": "a CSV file with the columns case and patient; by default each case is a patient",
    "compare": "a second model's masks, for a paired comparison",
    "protocol": "also score as papers do: synapse or pooled",
    "tolerance_mm": "of the surface Dice",
    "pictures": "how many of the worst cases the report draws",
    "seed": "of the bootstrap",
    "orientation": _SHARED["orientation"],
}
PATH_OPTIONS = (
    "bundle_root",
    "dataset_dir",
    "output_dir",
    "mask_dir",
    "truth_dir",
    "labels",
    "patients",
    "compare",
    "ensemble",
    "finetune",
    "cache_dir",
)


def describe_options(options: Mapping[str, str], values: Mapping[str, Any]) -> str:
    lines = ["Options, with their present values. Any other entry of the config can be overridden too."]
    for key, meaning in options.items():
        lines += [f"  --{key} {values.get(key)}", f"      {meaning}"]
    return "\n".join(lines)
