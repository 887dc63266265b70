"""ImageNet weights for DilatedUNet, from a Swin transformer: its blocks have the same shapes."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from monai_dilated.layers.patches import PatchEmbedder
from monai_dilated.nets.weights import read_weights

SWIN_T = "timm/swin_tiny_patch4_window7_224.ms_in1k"
_SCRATCH = "or set pretrained to false to train from scratch, which is much less accurate."


def load_swin(
    source: bool | str | PathLike, embed: PatchEmbedder, merges: Sequence[Any], *halves: Sequence[Any]
) -> None:
    """Fill the modules, all or none. Each of `halves` (encoder, decoder) holds the blocks of each level."""
    path = _locate(source)
    swin = read_weights(path)
    try:
        states = [(embed, _embedding(swin, embed))]
        states += [(merge, _merge(swin, level, len(embed.patch))) for level, merge in enumerate(merges)]
        for half in halves:
            for level, blocks in enumerate(half):
                states += [(block, _block(swin, level, i, block.attn.kernel_size)) for i, block in enumerate(blocks)]
    except KeyError as error:
        raise ValueError(
            f"{path}: has no {error}, so it is not a Swin model with enough levels. Use Swin-T and up to 4, {_SCRATCH}"
        ) from None
    for module, state in states:
        for name, own in module.state_dict().items():
            if own.shape != state[name].shape:
                raise ValueError(
                    f"{path}: does not fit this network ({name} is {tuple(state[name].shape)}, not {tuple(own.shape)})."
                    f" Swin-T needs feature_size 96 with the default num_heads and mlp_ratio; use those, {_SCRATCH}"
                )
    for module, state in states:
        module.load_state_dict({name: state[name] for name in module.state_dict()})


def _locate(source: bool | str | PathLike) -> Path:
    name = SWIN_T if isinstance(source, bool) else source
    if Path(name).is_file():
        return Path(name)
    if not isinstance(name, str) or name.count("/") != 1 or name.endswith((".safetensors", ".pt", ".pth", ".bin")):
        raise ValueError(f"{name}: no such file of ImageNet weights. Check the path, {_SCRATCH}")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "model.safetensors")
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # whatever the network or the hub does, the cure is the same
        raise ValueError(
            f"The ImageNet weights could not be downloaded ({type(error).__name__}). Fetch model.safetensors from "
            f"https://huggingface.co/{name} on another computer and set pretrained to that file, {_SCRATCH}"
        ) from error


def _under(swin: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    found = {name.removeprefix(prefix): value for name, value in swin.items() if name.startswith(prefix)}
    if not found:
        raise KeyError(prefix.rstrip("."))
    return found


def _embedding(swin: dict[str, Tensor], embed: PatchEmbedder) -> dict[str, Tensor]:
    """Adapted so that a grey image, constant along the third axis, gives the tokens it would give in Swin."""
    state = _under(swin, "patch_embed.")
    weight = state["proj.weight"].float()  # (width, RGB, 4, 4)
    channels = embed.proj.in_features // math.prod(embed.patch)
    if channels != 3:
        # Each channel gets an equal part of the grey filter, and a colour of its own to tell it from the others.
        colours = weight[:, torch.arange(channels) % 3]
        weight = weight.sum(1, keepdim=True) / channels + colours - colours.mean(1, keepdim=True)
    resized = (
        F.adaptive_avg_pool2d(weight, (embed.patch[0], embed.patch[1])) * weight[0, 0].numel() / math.prod(embed.patch)
    )
    filters = resized.movedim(1, -1)[:, :, :, None].expand(-1, -1, -1, math.prod(embed.patch[2:]), -1)
    return state | {"proj.weight": filters.flatten(1)}


def _merge(swin: dict[str, Tensor], level: int, spatial_dims: int) -> dict[str, Tensor]:
    # Microsoft's files keep a merge with the level before it, timm's with the level after.
    state = _under(swin, f"layers.{level + ('layers.0.downsample.norm.weight' not in swin)}.downsample.")
    depth = 2 ** (spatial_dims - 2)
    # Swin joins the four tokens column by column, and we row by row.
    order = torch.tensor([0, 2, 1, 3]).repeat_interleave(depth)
    state = {name: value.unflatten(-1, (4, -1))[..., order, :].flatten(-2) for name, value in state.items()}
    return state | {"reduction.weight": state["reduction.weight"] / depth}


def _block(swin: dict[str, Tensor], level: int, index: int, kernel: Sequence[int]) -> dict[str, Tensor]:
    """A level that is deeper than Swin's starts again from Swin's first block."""
    depth = len({name.partition(".")[0] for name in _under(swin, f"layers.{level}.blocks.")})
    state = _under(swin, f"layers.{level}.blocks.{index % depth}.")
    table = state["attn.relative_position_bias_table"]  # (offsets, heads), by query minus key
    side = math.isqrt(len(table))
    table, centre = table.T.unflatten(1, (side, side)).flip(1, 2), side // 2
    offsets = [(torch.arange(1 - w, w) + centre).clamp(0, side - 1) for w in kernel]
    bias = table[:, offsets[0]][:, :, offsets[1]]
    if len(kernel) == 3:  # along the new axis, the bias falls off as it does along the other two
        profile = (table[:, centre] + table[:, :, centre]) / 2 - table[:, centre, centre, None]
        bias = bias[..., None] + profile[:, None, None, offsets[2]]
    return state | {"attn.position_bias": bias.flatten(1)}
