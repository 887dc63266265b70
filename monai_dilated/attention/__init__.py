"""The neighborhood attention operator."""

from monai_dilated.attention.functional import neighborhood_attention

__all__ = ["neighborhood_attention"]
