"""Loading Swin weights. The oracle is MONAI's own Swin, whose blocks have the original's layout."""

import huggingface_hub
import pytest
import torch
import torch.nn.functional as F
from monai.networks.nets.swin_unetr import SwinTransformerBlock
from safetensors.torch import save_file

from monai_dilated import DilatedUNet

same = torch.testing.assert_close
SMALL = {"feature_size": 8, "depths": (2, 3), "num_heads": (2, 4)}


@pytest.fixture
def swin(tmp_path):
    """A two-level Swin in timm's naming: its file, its state dict and its blocks."""
    torch.manual_seed(0)
    blocks = {(i, j): SwinTransformerBlock(8 << i, 2 << i, (7, 7), (0, 0)) for i in range(2) for j in range(2)}
    state = {}
    for (level, index), block in blocks.items():
        for name, value in block.named_parameters():
            state[f"layers.{level}.blocks.{index}.{name.replace('linear', 'fc')}"] = value.data.normal_(0, 0.5)
    shapes = {"patch_embed.proj.weight": (8, 3, 4, 4), "layers.1.downsample.reduction.weight": (16, 32)}
    shapes |= {f"patch_embed.{name}": (8,) for name in ("proj.bias", "norm.weight", "norm.bias")}
    shapes |= {f"layers.1.downsample.norm.{name}": (32,) for name in ("weight", "bias")}
    state |= {name: torch.randn(shape) for name, shape in shapes.items()}
    save_file(state, tmp_path / "swin.safetensors")
    return tmp_path / "swin.safetensors", state, blocks


def test_on_one_window_the_blocks_compute_what_swins_do(swin):
    path, _, blocks = swin
    net = DilatedUNet(2, 3, 2, dilations=(1, 1), pretrained=path, **SMALL)
    pairs = [(net.encoder[0].blocks[1], (0, 1)), (net.decoder[0].blocks[0], (0, 0)), (net.bottleneck[2], (1, 0))]
    for ours, place in pairs:
        x = torch.randn(2, 7, 7, 8 << place[0])
        same(ours(x), blocks[place](x, None), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("dims", [2, 3])
def test_a_grey_image_gives_swins_tokens_with_any_channels_and_in_3d(swin, channels, dims):
    path, state, _ = swin
    net, grey = DilatedUNet(dims, channels, 2, pretrained=path, **SMALL), torch.randn(1, 1, 16, 24)
    x = F.conv2d(grey.expand(-1, 3, -1, -1), state["patch_embed.proj.weight"], state["patch_embed.proj.bias"], 4)
    x = F.layer_norm(x.movedim(1, -1), (8,), state["patch_embed.norm.weight"], state["patch_embed.norm.bias"])
    merged = torch.cat([x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]], -1)
    merged = F.layer_norm(merged, (32,), *(state[f"layers.1.downsample.norm.{n}"] for n in ("weight", "bias")))
    merged = merged @ state["layers.1.downsample.reduction.weight"].T

    image = grey.expand(-1, channels, -1, -1)
    tokens = net.embed(image if dims == 2 else image[..., None].expand(-1, -1, -1, -1, 8))
    found = net.encoder[0].merge(tokens)
    same(found if dims == 2 else found[:, :, :, 0], merged, atol=1e-4, rtol=1e-4)


def test_inflated_blocks_treat_a_stack_of_equal_slices_as_the_2d_blocks_treat_one(swin):
    flat, deep = (DilatedUNet(dims, 1, 2, kernel_size=5, pretrained=swin[0], **SMALL) for dims in (2, 3))
    x = torch.randn(1, 9, 8, 16)
    found = deep.bottleneck[0](x[:, :, :, None].expand(-1, -1, -1, 6, -1))
    same(found[:, :, :, 4], flat.bottleneck[0](x), atol=1e-4, rtol=1e-4)


def test_microsofts_own_layout_loads_too(swin, tmp_path):
    path, state, _ = swin
    torch.save({"model": {k.replace("1.downsample", "0.downsample"): v for k, v in state.items()}}, tmp_path / "a.pth")
    first, second = (
        DilatedUNet(2, 1, 2, pretrained=p, **SMALL).encoder.state_dict() for p in (path, tmp_path / "a.pth")
    )
    same(first, second)


def test_weights_that_cannot_be_had_or_do_not_fit_are_never_passed_over(swin, tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    for options, message in [
        ({"pretrained": True}, "could not be downloaded.*set pretrained to that file.*from scratch"),
        ({"pretrained": str(tmp_path / "gone.pt")}, "gone.pt: no such file"),
        ({"pretrained": swin[0], "feature_size": 16}, "does not fit this network"),
        ({"pretrained": swin[0], "depths": (2, 2, 2), "num_heads": (2, 4, 8)}, "enough levels"),
    ]:
        with pytest.raises(ValueError, match=message):
            DilatedUNet(2, 1, 2, **SMALL | options)


@pytest.mark.slow
def test_swin_t_loads_by_name():
    from safetensors.torch import load_file

    net = DilatedUNet(2, 1, 14, depths="large", pretrained=True)
    swin = load_file(huggingface_hub.hf_hub_download("timm/swin_tiny_patch4_window7_224.ms_in1k", "model.safetensors"))
    same(net.encoder[2].blocks[5].mlp.fc1.weight.data, swin["layers.2.blocks.5.mlp.fc1.weight"])
