"""STC-UNet (BMC Medical Imaging 2024, doi 10.1186/s12880-024-01359-5).

A U-Net with selective kernels on its fine skips, pixel transformers at its two coarsest stages, and coordinate
attention in its decoder.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.layers import Conv, Pool
from torch import Tensor, nn

from monai_dilated.layers.convolution import BatchNormConv, channels_last, twice
from monai_dilated.layers.coordinate_attention import CoordinateAttention
from monai_dilated.layers.pixel_transformer import PixelTransformer
from monai_dilated.layers.selective_kernel import SelectiveKernel
from monai_dilated.nets.base import SegmentationNet, require_count, require_counts

LIGHT: dict[str, Any] = {"features": (16, 32, 64, 128, 128), "dense_kernels": False, "transformer_depth": 2}


class UpStage(nn.Module):
    def __init__(self, spatial_dims: int, joined: int, out_channels: int, coordinate_attention: bool) -> None:
        super().__init__()
        self.attention = CoordinateAttention(spatial_dims, joined) if coordinate_attention else nn.Identity()
        self.convs = twice(BatchNormConv, spatial_dims, joined, out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        # Doubling and cropping, where resizing to an odd size would shift the features against the skip's.
        x = F.interpolate(x, scale_factor=2.0, mode="bilinear" if x.ndim == 4 else "trilinear").to(skip.dtype)
        x = x[(slice(None), slice(None), *(slice(n) for n in skip.shape[2:]))]
        x = torch.cat([skip.movedim(1, -1), x.movedim(1, -1)], dim=-1).movedim(-1, 1)
        return self.convs(self.attention(x))


class STCUNet(SegmentationNet):
    """STC-UNet in 2D or 3D, for inputs of any size. In 2D, the defaults are the paper's; for 3D, see `light`.

    Args:
        spatial_dims: 2 or 3.
        in_channels: the channels of the image.
        out_channels: the classes, background included.
        features: the width of each stage; at least two.
        selective_kernel, pixel_transformer, coordinate_attention: switches for the paper's three modules.
        dense_kernels: see `SelectiveKernel`.
        transformer_depth, num_heads: the blocks and heads of each pixel transformer.
        deep_supervision: in training, return a list: the logits, then those of each coarser decoder stage.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        features: Sequence[int] = (64, 128, 256, 512, 512),
        *,
        selective_kernel: bool = True,
        pixel_transformer: bool = True,
        coordinate_attention: bool = True,
        dense_kernels: bool = True,
        transformer_depth: int = 4,
        num_heads: int = 2,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels)
        widths = require_counts("features", features)
        require_count("The length of features", len(widths), 2)
        require_count("transformer_depth", transformer_depth)

        def refinement(stage: int) -> nn.Module:
            if stage < len(widths) - 2:
                return (
                    SelectiveKernel(spatial_dims, widths[stage], dense=dense_kernels)
                    if selective_kernel
                    else nn.Identity()
                )
            return PixelTransformer(widths[stage], transformer_depth, num_heads) if pixel_transformer else nn.Identity()

        self.pool = Pool[Pool.MAX, spatial_dims](2, ceil_mode=True)
        self.encoder = nn.ModuleList(
            twice(BatchNormConv, spatial_dims, before, width) for before, width in zip((in_channels, *widths), widths)
        )
        self.refine = nn.ModuleList(refinement(stage) for stage in range(len(widths)))
        # Each decoder stage narrows to the width of the skip that it will be joined with next.
        skips = widths[-2::-1]
        outputs = (*skips[1:], widths[0])
        self.decoder = nn.ModuleList(
            UpStage(spatial_dims, skip + below, out, coordinate_attention)
            for skip, below, out in zip(skips, (widths[-1], *outputs), outputs)
        )
        supervised = outputs[::-1] if deep_supervision else outputs[-1:]
        self.heads = nn.ModuleList(Conv[Conv.CONV, spatial_dims](width, out_channels, 1) for width in supervised)

    @classmethod
    def light(cls, spatial_dims: int, in_channels: int, out_channels: int, **options: Any) -> "STCUNet":
        """A quarter of the width, dilated selective kernels and half the transformer: small enough for 3D."""
        return cls(spatial_dims, in_channels, out_channels, **LIGHT | options)

    def predict(self, image: Tensor) -> list[Tensor]:
        x = channels_last(image)
        skips: list[Tensor] = []
        for stage, refine in zip(self.encoder, self.refine):
            x = stage(self.pool(x) if skips else x)
            skips.append(refine(x))
        x = skips.pop()
        decoded: list[Tensor] = []
        for stage in self.decoder:
            x = stage(x, skips.pop())
            decoded = [x, *decoded] if self.training else [x]
        return [head(x) for head, x in zip(self.heads, decoded)]
