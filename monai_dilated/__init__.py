"""DilatedUNet and STCUNet for MONAI. Importing the package registers them with MONAI."""

import monai.networks.nets

from monai_dilated import components, entry
from monai_dilated.api import check, evaluate, export, segment, train
from monai_dilated.attention import neighborhood_attention
from monai_dilated.errors import InputError
from monai_dilated.layers.neighborhood import NeighborhoodAttention
from monai_dilated.nets.dilated_unet import DilatedUNet
from monai_dilated.nets.stc_unet import STCUNet

__version__ = "0.1.0"
__all__ = [
    "DilatedUNet",
    "InputError",
    "NeighborhoodAttention",
    "STCUNet",
    "check",
    "components",
    "entry",
    "evaluate",
    "export",
    "neighborhood_attention",
    "segment",
    "train",
]

for _network in (DilatedUNet, STCUNet):
    vars(monai.networks.nets).setdefault(_network.__name__, _network)
