"""Exported networks, run in a process that never imports our package."""

import json

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import bundle

from monai_dilated import export, segment, train
from monai_dilated.cli import main
from tests.bundle.test_monai_tools import parts
from tests.helpers import BUNDLES, ROOT, python, refused, save, shared_data, voxels

pytest.importorskip("onnxscript", reason="the export extra is not installed")
pytest.importorskip("onnxruntime", reason="the dev extra is not installed")
pytestmark = pytest.mark.filterwarnings("ignore")

ELSEWHERE = """
import sys, numpy, onnxruntime, torch
patches = numpy.load("patches.npy")
for name in sys.argv[1:]:
    if name.endswith(".ts"):
        run = lambda x, module=torch.jit.load(name): module(torch.from_numpy(x)).detach().numpy()
    else:
        session = onnxruntime.InferenceSession(name)
        run = lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]
    batches = numpy.split(patches, range(1, len(patches), 3))
    numpy.save(name + ".npy", numpy.concatenate([run(batch) for batch in batches]))
assert "monai_dilated" not in sys.modules and "monai" not in sys.modules
"""
NETWORKS = {
    "dilated_unet_synapse": {"network_def#feature_size": 16, "network_def#depths": [2, 1], "roi_size": [36, 44]},
    "dilated_unet_3d": {"network_def#feature_size": 16, "network_def#depths": [2, 1], "roi_size": [24, 20, 12]},
    "stc_unet_kits": {"network_def#features": [4, 8, 8], "network_def#transformer_depth": 1, "roi_size": [35, 44]},
}
CASES = [*NETWORKS.items(), ("stc_unet_kits", NETWORKS["stc_unet_kits"] | {"roi_size": [24, 20, 13]})]


def export_by_monai(run, folder, shape):
    files = {"config_file": str(run / "configs/inference.json"), "meta_file": str(run / "configs/metadata.json")}
    files |= {"net_id": "network_def", "ckpt_file": str(run / "models/model.pt"), "use_trace": True}
    bundle.ckpt_export(filepath=str(folder / "model.ts"), **files)
    any_batch = {"dynamo": True, "input_names": ["image"], "dynamic_axes": {"image": [0]}}
    bundle.onnx_export(filepath=str(folder / "monai.onnx"), converter_kwargs=any_batch, input_shape=shape, **files)
    return ["model.ts", "monai.onnx"]


def logits_elsewhere(patches, names, folder):
    np.save(folder / "patches.npy", patches)
    python("-c", ELSEWHERE, *names, cwd=folder)
    return [torch.from_numpy(np.load(folder / f"{name}.npy")) for name in names]


@pytest.mark.parametrize(("recipe", "options"), CASES)
def test_exported_files_give_eagers_logits_at_any_batch_size(recipe, options, dataset, tmp_path):
    run = train(dataset, tmp_path / "run", recipe, epochs=1, pretrained=False, val_fraction=0, **options)
    main(["export", str(run), "-o", str(tmp_path / "model.onnx")])
    network = parts(run)[0]
    patches = torch.randn(6, network.in_channels, *options["roi_size"])
    for found in logits_elsewhere(
        patches, ["model.onnx", *export_by_monai(run, tmp_path, [2, *patches.shape[1:]])], tmp_path
    ):
        torch.testing.assert_close(found, network(patches), atol=1e-3, rtol=1e-3)


def test_the_onnx_file_carries_the_plan_and_no_path(model, tmp_path):
    import onnx

    path = export(model, tmp_path / "model.onnx")
    facts = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert facts["plan"] == json.loads((model / "models/plan.json").read_text())
    assert (facts["roi_size"], facts["context_slices"], facts["label_ids"]) == ([64, 64], 1, [0, 1, 2, 3, 4])
    assert str(ROOT).encode() not in path.read_bytes()
    with refused("exists already"):
        export(model, path)


def test_a_trace_gives_the_mask_through_the_inferer_and_refuses_another_size(model, scan, tmp_path):
    network, preprocessing, inferer, _ = parts(model, precision="float32")
    traced = torch.jit.trace(network, torch.zeros(1, 3, 64, 64))
    image = preprocessing({"image": save(scan, tmp_path / "ct.nii")})["image"]
    assert np.mean(inferer(image[None], traced).numpy() == voxels(segment(scan, model, precision="float32"))) > 0.9999
    with pytest.raises(RuntimeError, match="split_with_sizes"):
        traced(torch.zeros(1, 3, 64, 96))
    with pytest.raises(NotImplementedError, match="use_trace"):
        torch.jit.script(network)


@pytest.mark.slow
def test_the_exported_abdomen_model_gives_eagers_mask_of_a_real_ct(tmp_path):
    scan, run = nib.load(shared_data("formats/ct/abdomen_3mm_short.nii.gz")), BUNDLES / "abdomen_ct"
    path = save(scan.slicer[:, :, 12:18], tmp_path / "ct.nii")
    network, preprocessing, inferer, _ = parts(run, precision="float32")
    image, patches = preprocessing({"image": path})["image"][None], []
    inferer.stretch = 0
    expected = inferer(image, lambda batch: patches.append(batch) or network(batch))
    export(run, tmp_path / "model.onnx")
    names = ["model.onnx", *export_by_monai(run, tmp_path, [2, *patches[0].shape[1:]])]
    for logits in logits_elsewhere(torch.cat(patches).contiguous(), names, tmp_path):
        batches = iter(logits.split([len(batch) for batch in patches]))
        found = inferer(image, lambda _, batches=batches: next(batches))
        assert len(expected.unique()) > 5 and (found != expected).sum() <= 2  # of 74,000: ties in the last bit
