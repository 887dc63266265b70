"""A bundle in MONAI's tools. Label's and Deploy's steps follow monailabel 0.8.5 and monai-deploy-app-sdk 4.0."""

import copy
import json
import os
from pathlib import Path
from urllib.request import urlretrieve

import numpy as np
import pytest
import torch
from monai import bundle
from monai.data import MetaTensor
from monai.transforms import Compose

from monai_dilated import DilatedUNet
from tests.helpers import BUNDLES, save, voxels

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")
SHIPPED = sorted(path.parent for path in BUNDLES.glob("*/configs"))


def parts(model, **settings):
    parser = bundle.ConfigParser()
    parser.read_config(model / "configs/inference.json")
    parser.config.update(settings)
    network, *others = map(parser.get_parsed_content, ("network_def", "preprocessing", "inferer", "postprocessing"))
    network = copy.deepcopy(network)
    network.load_state_dict(torch.load(model / "models/model.pt", weights_only=True))
    return network.eval(), *others


def as_monai_label(model, path):
    network, preprocessing, inferer, postprocessing = parts(model, bundle_root=str(model), device="cpu")
    data = {"image": str(path), "image_path": str(path)}
    for transform in preprocessing.transforms:
        data = transform(data)
    with torch.no_grad():
        data["pred"] = inferer(data["image"][None].to("cpu"), network)[0]
    for transform in postprocessing.transforms:
        data = transform(data)
    assert tuple(data["image"].meta["spatial_shape"]) == data["pred"].shape[1:]  # or Label would resize it
    return data["pred"].array[0], data["image"].meta["original_affine"]


def as_monai_deploy(model, values, affine, **more):
    network, preprocessing, inferer, postprocessing = parts(model)
    kept = [t for t in preprocessing.transforms if not any(n in type(t).__name__ for n in ("LoadImage", "SaveImage"))]
    meta = {"affine": affine, "original_affine": affine, "spatial_shape": np.array(values.shape)}
    image = MetaTensor.ensure_torch_and_prune_meta(values, meta | {"original_channel_dim": "no_channel"} | more)
    data = Compose(kept)({"image": image})
    with torch.no_grad():
        pred = inferer(inputs=data["image"][None], network=network)[0]
    return np.squeeze(postprocessing({"pred": pred} | data)["pred"].cpu().numpy(), 0).astype(np.uint8)


def test_monai_label_gets_the_commands_mask(model, scan, mask, tmp_path):
    turned = scan.slicer[::-1]
    found, affine = as_monai_label(model, save(turned, tmp_path / "ct.nii.gz"))
    assert np.array_equal(found, mask[::-1]) and np.allclose(affine, turned.affine)


def test_monai_deploy_gets_the_commands_mask(model, scan, mask):
    assert np.array_equal(as_monai_deploy(model, voxels(scan), scan.affine), mask)
    assert np.array_equal(
        as_monai_deploy(model, voxels(scan), np.diag([-1, -1, 1, 1]) @ scan.affine, space="LPS"), mask
    )


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_monais_load_returns_the_trained_network(model, workflow_type):
    network = bundle.load(model.name, bundle_dir=model.parent, device="cpu", workflow_type=workflow_type)
    assert isinstance(network, DilatedUNet)
    torch.testing.assert_close(dict(network.state_dict()), torch.load(model / "models/model.pt", weights_only=True))


@pytest.mark.parametrize("kind", ["train", "inference"])
@pytest.mark.parametrize("root", SHIPPED, ids=lambda path: path.name)
def test_shipped_bundles_have_the_zoos_properties_and_the_network_of_their_metadata(root, kind):
    config, offline = str(root / f"configs/{kind}.json"), {"pretrained": False} if kind == "train" else {}
    assert bundle.create_workflow(config_file=config, workflow_type=kind, **offline).check_properties() == []
    bundle.verify_net_in_out("network_def", str(root / "configs/metadata.json"), config)


def test_a_trained_bundle_is_complete_and_names_no_path(model, dataset):
    files = {path.relative_to(model).as_posix() for path in model.rglob("*") if path.is_file()}
    assert files >= {"LICENSE", "docs/README.md", "models/plan.json", "configs/metadata.json", "configs/train.json"}
    assert not any(str(dataset.parent).encode() in (model / name).read_bytes() for name in files)
    config = json.loads((model / "configs/inference.json").read_text())
    assert config["network_def"]["feature_size"] == 32 and config["inferer"]["label_ids"] == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_metadata_follows_monais_schema(model, tmp_path):
    schema = Path(os.environ.get("MONAI_SCHEMA", tmp_path / "schema.json"))
    if not schema.exists():
        try:
            urlretrieve(json.loads((model / "configs/metadata.json").read_text())["schema"], schema)
        except OSError:
            pytest.skip("MONAI's schema cannot be downloaded, and MONAI_SCHEMA names no copy")
    for root in (*SHIPPED, model):
        bundle.verify_metadata(meta_file=str(root / "configs/metadata.json"), filepath=str(schema))
