"""Dilated-UNet (Saadati et al., arXiv 2304.11450): a U of neighborhood and dilated neighborhood attention."""

from collections.abc import Sequence
from os import PathLike

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn

from monai_dilated.attention.window import PerAxis, per_axis
from monai_dilated.layers.convolution import InstanceNormConv, channels_last, twice
from monai_dilated.layers.linear import Linear
from monai_dilated.layers.neighborhood import NeighborhoodAttention
from monai_dilated.layers.patches import PatchEmbedder, PatchExpand, PatchHead, PatchMerge
from monai_dilated.layers.transformer import TokenBlock
from monai_dilated.nets.base import SegmentationNet, require_count, require_counts
from monai_dilated.nets.imagenet import load_swin

SIZES = {"tiny": (2, 2, 2, 2), "small": (2, 2, 4, 2), "large": (2, 2, 8, 2)}
DECODER_DEPTH = 2
HEAD_DIM = 32
KERNEL_SIZE = {2: 7, 3: 5}
FIRST_DILATION = {2: 8, 3: 4}  # a dilated window then spans the usual patch, 224 x 224 or 96 x 96 x 96


class EncoderStage(nn.Module):
    def __init__(self, spatial_dims: int, dim: int, blocks: nn.Sequential) -> None:
        super().__init__()
        self.blocks, self.merge = blocks, PatchMerge(spatial_dims, dim)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        skip = self.blocks(x)
        return skip, self.merge(skip)


class DecoderStage(nn.Module):
    def __init__(self, spatial_dims: int, dim: int, blocks: nn.Sequential, use_skip: bool) -> None:
        super().__init__()
        self.expand = PatchExpand(spatial_dims, dim)
        self.fuse = Linear(2 * dim, dim) if use_skip else None
        self.blocks = blocks

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.expand(x, skip.shape[1:-1])
        if self.fuse is not None:
            x = self.fuse(torch.cat([x, skip], dim=-1))
        return self.blocks(x)


class FullResolutionPath(nn.Module):
    """`stem` comes before the patch embedding; the rest, with a skip from the stem, after the last expansion."""

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int, width: int) -> None:
        super().__init__()
        self.stem = twice(InstanceNormConv, spatial_dims, in_channels, width)
        self.convs = twice(InstanceNormConv, spatial_dims, width, width)
        self.head = Conv[Conv.CONV, spatial_dims](width, out_channels, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.head(self.convs(skip + x))


class DilatedUNet(SegmentationNet):
    """Dilated-UNet in 2D or 3D, for inputs of any size. In 2D, the defaults are the paper's tiny network.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the channels of the image.
        out_channels: the classes, background included.
        feature_size: the width of the first level; it doubles with each further level.
        depths: the blocks of each level of the encoder, the last being the bottleneck; or "tiny", "small" or
            "large". Every second block is dilated. A level of the decoder has at most two blocks.
        num_heads: the heads of each level; by default one for each 32 channels.
        patch_size: the pixels that make one token; one number, or one per axis.
        kernel_size: the odd length of the attention window; one number, or one per axis. 7 in 2D and 5 in 3D.
        dilations: for each level one number, or one per axis; by default 8, 4, 2, 1 in 2D and 4, 2, 1, 1 in 3D.
        position_bias: whether attention learns a bias for each offset. The `natten` backend needs it off.
        num_skips: how many levels, counted from the finest, have a skip connection; by default all.
        conv_features: the width of a convolutional path at full resolution around the transformer; 0 for none.
            16 is advised in 3D, where structures are often thinner than a patch.
        deep_supervision: in training, return a list: the logits, then those of each decoder level, finest first.
        mlp_ratio: the width of a block's MLP, as a multiple of the block's.
        drop_path_rate: the chance of dropping a residual branch in the deepest block; it rises to that from 0.
        use_checkpoint: recompute each block in the backward pass, to save memory.
        pretrained: see `load_imagenet`; False for random weights.
        backend: the attention backend; by default the fastest that can run.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        feature_size: int = 96,
        depths: Sequence[int] | str = (2, 2, 2, 2),
        *,
        num_heads: Sequence[int] | None = None,
        patch_size: PerAxis = 4,
        kernel_size: PerAxis | None = None,
        dilations: Sequence[PerAxis] | None = None,
        position_bias: bool = True,
        num_skips: int | None = None,
        conv_features: int = 0,
        deep_supervision: bool = False,
        mlp_ratio: float = 4.0,
        drop_path_rate: float = 0.0,
        use_checkpoint: bool = False,
        pretrained: bool | str | PathLike = False,
        backend: str | None = None,
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels)
        require_count("feature_size", feature_size)
        if isinstance(depths, str) and depths not in SIZES:
            raise ValueError(f"depths must be a list of integers or one of {', '.join(SIZES)}, got {depths!r}.")
        depths = require_counts("depths", SIZES[depths] if isinstance(depths, str) else depths)
        levels, stages = len(depths), range(len(depths) - 1)
        widths = [feature_size << level for level in range(levels)]
        if num_heads is None:
            first = next(n for n in range(max(feature_size // HEAD_DIM, 1), 0, -1) if feature_size % n == 0)
            num_heads = [first << level for level in range(levels)]
        heads = require_counts("num_heads", num_heads, levels)
        patch = per_axis("patch_size", patch_size, spatial_dims)
        kernel = KERNEL_SIZE[spatial_dims] if kernel_size is None else kernel_size
        if dilations is None:
            dilations = [max(FIRST_DILATION[spatial_dims] >> level, 1) for level in range(levels)]
        if not isinstance(dilations, Sequence) or len(dilations) != levels:
            raise ValueError(f"dilations must have one entry for each of the {levels} levels, got {dilations!r}.")
        steps = [per_axis("dilations", dilation, spatial_dims) for dilation in dilations]
        skips = levels - 1 if num_skips is None else num_skips
        require_count("num_skips", skips, 0, levels - 1)
        require_count("conv_features", conv_features, 0)
        if not 0 <= drop_path_rate < 1:
            raise ValueError(f"drop_path_rate must be at least 0 and below 1, got {drop_path_rate!r}.")
        if feature_size * mlp_ratio < 1:
            raise ValueError(f"mlp_ratio must be positive, got {mlp_ratio!r}.")

        def blocks(level: int, depth: int) -> nn.Sequential:
            dim, sequence = widths[level], nn.Sequential()
            for i in range(depth):
                attention = NeighborhoodAttention(
                    spatial_dims, dim, heads[level], kernel, steps[level] if i % 2 else 1, position_bias, backend
                )
                drop_path = drop_path_rate * (sum(depths[:level]) + i) / max(sum(depths) - 1, 1)
                sequence.append(TokenBlock(dim, attention, int(dim * mlp_ratio), drop_path, use_checkpoint))
            return sequence

        self.path = (
            FullResolutionPath(spatial_dims, in_channels, out_channels, conv_features) if conv_features else None
        )
        self.embed = PatchEmbedder(conv_features or in_channels, feature_size, patch)
        self.encoder = nn.ModuleList(EncoderStage(spatial_dims, widths[i], blocks(i, depths[i])) for i in stages)
        self.bottleneck = blocks(levels - 1, depths[-1])
        self.norm = nn.LayerNorm(widths[-1])
        self.decoder = nn.ModuleList(
            DecoderStage(spatial_dims, widths[i], blocks(i, min(depths[i], DECODER_DEPTH)), use_skip=i < skips)
            for i in reversed(stages)
        )
        self.head = PatchHead(feature_size, conv_features or out_channels, patch)
        self.coarse_heads = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(widths[i]), Linear(widths[i], out_channels)) for i in stages if deep_supervision
        )
        if pretrained:
            self.load_imagenet(pretrained)

    def predict(self, image: Tensor) -> list[Tensor]:
        pixels = image if self.path is None else self.path.stem(channels_last(image))
        x, skips, decoded = self.embed(pixels), [], []
        for stage in self.encoder:
            skip, x = stage(x)
            skips.append(skip)
        x = self.norm(self.bottleneck(x))
        for stage in self.decoder:
            x = stage(x, skips.pop())
            decoded.append(x)
        out = self.head(x, size=image.shape[2:])
        coarse = [head(x).movedim(-1, 1) for head, x in zip(self.coarse_heads, decoded[::-1]) if self.training]
        return [out if self.path is None else self.path(out, pixels), *coarse]

    def load_imagenet(self, source: bool | str | PathLike = True) -> None:
        """Fill the embedding, the merges and all blocks from a Swin transformer that was trained on ImageNet.

        Args:
            source: True for Swin-T from Hugging Face, the name of another Swin model there, or a local file.
        """
        encoder = [*(stage.blocks for stage in self.encoder), self.bottleneck]
        decoder = [stage.blocks for stage in self.decoder[::-1]]
        load_swin(source, self.embed, [stage.merge for stage in self.encoder], encoder, decoder)
