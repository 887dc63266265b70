"""The options of the bundles, with the values that hold where a config has none."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Option(NamedTuple):
    default: Any
    meaning: str


_SHARED = {
    "device": Option(
        "$'cuda' if torch.cuda.is_available() else 'cpu'", "cpu, cuda, cuda:1, ...; by default a GPU if there is one"
    ),
    "precision": Option("auto", "float32, bfloat16, float16 (GPUs only), or auto: bfloat16 where the processor has it"),
    "orientation": Option(
        None, "for NIfTI headers that leave left and right open: sform, qform, or axis codes such as LPS"
    ),
    "check_values": Option(True, "refuse scans that are not in Hounsfield units, if the model is for CT"),
    "mirror": Option(False, "average over mirror images, along the axes that training mirrored"),
}

TRAIN_OPTIONS = {
    "dataset_dir": Option(None, "a folder of scans and labels, or a CSV file or MONAI datalist of them"),
    "output_dir": Option(None, "a new folder for the trained bundle, or that of an unfinished run"),
    "epochs": Option(None, "passes over the training slices; 100 if neither this nor minutes is given"),
    "minutes": Option(None, "fit the whole run, preparation and validation included, into this time"),
    "pretrained": Option(True, "true for ImageNet weights from Swin-T, a file of them, or false for none"),
    "batch_size": Option(
        None, "patches in a step, for each process; by default 6 in 2D and 2 in 3D, or what fits the memory"
    ),
    "learning_rate": Option(0.002, "the highest learning rate"),
    "roi_size": Option(None, "the patch: two lengths for axial slices, three for 3D; by default from the data"),
    "context_slices": Option(1, "neighbouring slices on each side that a 2D network sees"),
    "spacing_mm": Option(None, "the network's voxel size; by default from the data"),
    "whole_slices": Option(False, "resize each slice to roi_size, whatever its spacing"),
    "clip": Option(None, "the lowest and highest voxel value; by default from the data for CT, and none otherwise"),
    "modality": Option(None, "CT, or anything else to standardise each scan by itself; by default from the data"),
    "labels": Option(None, """the labels' names: a dataset.json, or such as '{"1": "liver"}'"""),
    "merge_labels": Option({}, """labels to learn as one, such as '{"kidneys": [2, 3]}'"""),
    "ignore_label": Option(None, "the id that marks voxels that were not annotated"),
    "keep_labels": Option(None, "the label ids to learn; the others become background"),
    "organ": Option(None, "if labels are named after this organ, learn just them and its tumours and cysts"),
    "flip_axes": Option(
        [], "axes to mirror at random: 0 left-right, 1 front-back, 2 head-foot; or auto: all, if there is one label"
    ),
    "swap_sides": Option(True, "swap left and right labels when mirroring along axis 0"),
    "val_fraction": Option(0.1, "the share of cases kept for validation"),
    "fold": Option(None, "validate on this fold, from 0; or all, to train every fold and leave an ensemble"),
    "folds": Option(5, "the number of folds"),
    "resume": Option(False, "go on with the unfinished run in output_dir under the options that it began with"),
    "finetune": Option(None, "a trained bundle whose network and weights to start from"),
    "cache_dir": Option(None, "where to keep the preprocessed cases, and leave them for other runs"),
    "checkpoint_minutes": Option(3, "how often the run is saved for resuming"),
    "half_weights": Option(False, "save the model in float16, at half the size"),
    "tensorboard": Option(False, "also log to TensorBoard"),
    "validations": Option(4, "how often in a run the model is validated and saved"),
    "seed": Option(0, "decides the split, the first weights and the patches"),
} | _SHARED

SEGMENT_OPTIONS = {
    "dataset_dir": Option(
        None, "a scan, a folder (searched in depth), a .txt file with a path on each line, or a list of these"
    ),
    "output_dir": Option(None, "the folder for the masks"),
    "preview": Option(False, "also save a picture of each case"),
    "probabilities": Option(False, "also save each label's probabilities"),
    "largest_component": Option(False, "keep only the largest piece of each label"),
    "ensemble": Option([], "a list of further bundles, trained on the same data, to average with this one"),
} | _SHARED


EVALUATE_OPTIONS = {
    "mask_dir": Option(None, "the masks to score, from any tool"),
    "truth_dir": Option(None, "the label files, named like the masks"),
    "output_dir": Option(None, "the folder for the tables and the report"),
    "dataset_dir": Option(
        None, "the scans, for the report's pictures; by default imagesTs beside labelsTs, and the like"
    ),
    "labels": Option(
        None, "a dataset.json with the labels' names; by default the one beside the folder of label files"
    ),
    "regions": Option({}, """unions of labels to score too, such as '{"kidneys": [2, 3]}'"""),
    "organ": Option(None, "also score this organ together with its tumours and cysts, going by the labels' names"),
    "patients": Option(None, "a CSV file with the columns case and patient; by default each case is a patient"),
    "compare": Option(None, "a second model's masks, for a paired comparison"),
    "protocol": Option(None, "also score as papers do: synapse or pooled"),
    "tolerance_mm": Option(1.0, "of the surface Dice"),
    "pictures": Option(8, "how many of the worst cases the report draws"),
    "seed": Option(0, "of the bootstrap"),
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


def describe_options(options: Mapping[str, Option], values: Mapping[str, Any]) -> str:
    lines = ["Options, with their present values. Any other entry of the config can be overridden too."]
    for key, option in options.items():
        lines += [f"  --{key} {values.get(key)}", f"      {option.meaning}"]
    return "\n".join(lines)
