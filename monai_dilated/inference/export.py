"""Exporting a trained bundle's network to ONNX."""

import json
import logging
import warnings
from importlib.metadata import version
from pathlib import Path

import torch

from monai_dilated.bundle.config import Config
from monai_dilated.bundle.model import read_plan
from monai_dilated.errors import InputError
from monai_dilated.inference.ensemble import load_network
from monai_dilated.inference.job import check_model
from monai_dilated.io.atomic import atomic_file
from monai_dilated.io.extras import import_extra


def export_onnx(config: Config, path: Path) -> Path:
    """Patches `(batch, channels, *roi_size)` in, logits out. The metadata says how to get from a scan to patches."""
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: does not end in .onnx. Give the file such a name.")
    if path.exists():
        raise InputError(f"{path}: exists already. Delete it, or give another name.")
    members, plan, inferer = check_model(config), read_plan(config.root), config["inferer"]
    import_extra("onnxscript", "export", path)
    # The exporter would fix a batch of one for good.
    example = torch.zeros(2, config["network_def#in_channels"], *inferer.roi_size)
    network, logger = load_network(members).eval(), logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it warns of each torchvision operator that it cannot find
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            names = {"input_names": ["image"], "output_names": ["logits"], "dynamic_shapes": ({0: "batch"},)}
            program = torch.onnx.export(network, (example,), dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    finally:
        logger.setLevel(level)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this computer
    facts = {"plan": plan.to_json(), "roi_size": inferer.roi_size, "context_slices": inferer.context_slices}
    facts |= {"label_ids": plan.label_ids, "axes": "RAS", "monai_dilated": version("monai_dilated")}
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with atomic_file(path) as file:
        file.write(model.SerializeToString())
    return path
