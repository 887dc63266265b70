"""Training, segmenting and scoring from Python. Each function runs a bundle's config, with its options as overrides."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
from nibabel.spatialimages import SpatialImage

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import find_config
from monai_dilated.bundle.plan import Plan
from monai_dilated.errors import InputError, plain_errors
from monai_dilated.evaluation.job import run_evaluation
from monai_dilated.inference.export import export_onnx
from monai_dilated.inference.job import run_segmentation, segment_one
from monai_dilated.training.job import run_training
from monai_dilated.training.preparation import run_check

Place = str | PathLike
DEFAULT_RECIPE, DEFAULT_MODEL = "dilated_unet_synapse", "abdomen_ct"


def train(
    data: Place, output: Place, bundle: Place = DEFAULT_RECIPE, overlay: Place | None = None, **options: Any
) -> Path:
    """Train on the labelled scans in `data`, and write a complete bundle to `output`.

    Args:
        data: a folder of scans and labels, or a CSV file or MONAI datalist of them.
        output: a new folder, or that of an unfinished run to resume.
        bundle: the recipe: the name of a bundle in the package, or a bundle's folder.
        overlay: a config to lay over the recipe: a file, or the name of one in the bundle, such as "paper".
        options: entries of `train.json`, such as `minutes=30`; nested ones as `**{"network_def#depths": "small"}`.

    Returns:
        The folder of the trained bundle.

    Raises:
        InputError: a file or an option is wrong.
    """
    with plain_errors():
        return run_training(_recipe(bundle, overlay, {"dataset_dir": Path(data), "output_dir": Path(output)} | options))


def check(data: Place, bundle: Place = DEFAULT_RECIPE, overlay: Place | None = None, **options: Any) -> Plan:
    """Check a data set as `train` would, and its test scans too; print what it holds; and return the plan.

    Raises:
        InputError: with every problem in its `problems`, if there are several.
    """
    with plain_errors():
        return run_check(_recipe(bundle, overlay, {"dataset_dir": Path(data)} | options))


def _recipe(bundle: Place, overlay: Place | None, options: dict[str, Any]) -> Config:
    files = [find_config(Path(bundle), "train.json")]
    if overlay is not None:
        files.append(
            Path(overlay) if Path(overlay).is_file() else find_config(Path(bundle), f"{Path(overlay).stem}.json")
        )
    return Config.read(files, options)


def segment(
    scans: Place | Sequence[Place] | SpatialImage,
    model: Place = DEFAULT_MODEL,
    output: Place | None = None,
    **options: Any,
) -> nib.Nifti1Image | list[Path]:
    """Segment scans with a trained bundle.

    Args:
        scans: a nibabel image; or a file, a folder, a .txt list of paths, or a list of those.
        model: the output folder of a training run; by default the package's model of 13 abdominal organs in CT.
        output: a folder for the masks and tables. Without it, `scans` must be one scan.
        options: entries of `inference.json`, such as `precision="float32"`.

    Returns:
        The paths of the masks; or without `output`, the mask as a nibabel image on the scan's grid.

    Raises:
        InputError: a file or an option is wrong. In a cohort, the other scans are finished first.
    """
    config = Config.read([find_config(Path(model), "inference.json")], options)
    with plain_errors():
        if output is None and isinstance(scans, (str, PathLike, SpatialImage)):
            return segment_one(config, scans if isinstance(scans, SpatialImage) else Path(scans).expanduser())
        paths = [scans] if isinstance(scans, (str, PathLike)) else scans
        if output is None or not isinstance(paths, Sequence) or not all(isinstance(p, (str, PathLike)) for p in paths):
            raise InputError("Give one path or nibabel image and no output folder, or paths and an output folder.")
        config.update({"dataset_dir": [Path(path) for path in paths], "output_dir": Path(output)})
        return run_segmentation(config)


def export(model: Place, output: Place) -> Path:
    """Write the network of a trained bundle to an ONNX file, which runs without this package and carries the plan.

    Raises:
        InputError: the bundle has no weights, the file exists, or the `export` extra is not installed.
    """
    config = Config.read([find_config(Path(model), "inference.json")], {"device": "cpu"})
    with plain_errors():
        return export_onnx(config, Path(output).expanduser())


def evaluate(
    masks: Place, truth: Place, output: Place, model: Place | None = None, **options: Any
) -> dict[str, list[dict]]:
    """Score any tool's masks against label files, paired by name, and write CSV tables and an HTML report.

    Args:
        masks, truth: folders, searched in depth; or one file each.
        output: the folder for the results.
        model: a trained bundle, to score just its labels, under its names.
        options: entries of `evaluate.json`, such as `regions={"kidneys": [2, 3]}`.

    Returns:
        The rows of each table, by the name of its file: "cases", "summary" and any others.

    Raises:
        InputError: a file or an option is wrong.
    """
    folders = {"mask_dir": Path(masks), "truth_dir": Path(truth), "output_dir": Path(output)}
    with plain_errors():
        return run_evaluation(
            Config.read([find_config(Path(model or DEFAULT_RECIPE), "evaluate.json")], folders | options)
        )
