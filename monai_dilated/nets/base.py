"""What both networks promise their callers."""

from numbers import Integral
from typing import NoReturn

import torch
from monai.data import MetaTensor
from torch import Tensor, nn

from monai_dilated.attention.window import per_axis
from monai_dilated.layers.convolution import channels_last


def require_count(name: str, value: int, lowest: int = 1, highest: float = torch.inf) -> None:
    """Raise a `ValueError` unless `value` is an integer in the range."""
    if not isinstance(value, Integral) or not lowest <= value <= highest:
        expected = f"of at least {lowest}" if highest == torch.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be an integer {expected}, got {value!r}.")


def require_counts(name: str, values: object, count: int | None = None) -> tuple[int, ...]:
    """Return `values`, a list of `count` positive integers (by default, of any length), or raise a `ValueError`."""
    if not isinstance(values, (list, tuple)) or not values or len(values) != (count or len(values)):
        raise ValueError(f"{name} must be a list of {count or 'one or more'} positive integers, got {values!r}.")
    return per_axis(name, values, len(values))


class SegmentationNet(nn.Module):
    """Maps `(B, in_channels, *spatial)` to logits `(B, out_channels, *spatial)`. Subclasses write `predict`."""

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        require_count("spatial_dims", spatial_dims, 2, 3)
        require_count("in_channels", in_channels)
        require_count("out_channels", out_channels)
        self.spatial_dims, self.in_channels, self.out_channels = spatial_dims, in_channels, out_channels

    def predict(self, image: Tensor) -> list[Tensor]:
        """The logits of a plain tensor; in training with deep supervision, followed by coarser ones."""
        raise NotImplementedError

    def __prepare_scriptable__(self) -> NoReturn:
        raise NotImplementedError("This network is traced, not scripted. With ckpt_export, add --use_trace True.")

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        if torch.jit.is_tracing():
            # A trace holds this size's windows, and could be silently wrong on another size. This makes it refuse one.
            for axis in range(2, image.ndim):
                (image,) = image.split_with_sizes([int(image.shape[axis])], axis)
        if image.ndim != self.spatial_dims + 2 or image.shape[1] != self.in_channels or 0 in image.shape[2:]:
            axes = "height, width" if self.spatial_dims == 2 else "height, width, depth"
            raise ValueError(
                f"Expected an input of shape (batch, {self.in_channels}, {axes}), got {tuple(image.shape)}."
            )
        if not image.is_floating_point():
            raise ValueError(f"Expected a floating-point input, got {image.dtype}. Convert it with .float().")
        # A MetaTensor would copy its metadata at every operation, so it is put aside and put back once.
        outputs = self.predict(image.as_tensor() if isinstance(image, MetaTensor) else image)
        # Inside, channels are last. Outputs take the input's layout, as those of a convolution do.
        is_last = image.stride(1) == 1
        outputs = [channels_last(logits) if is_last else logits.contiguous() for logits in outputs]
        if isinstance(image, MetaTensor):
            outputs = [MetaTensor(logits).copy_meta_from(image) for logits in outputs]
        return outputs if len(outputs) > 1 else outputs[0]
