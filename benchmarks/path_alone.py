"""DilatedUNet's full-resolution path without the transformer: a baseline for `accuracy.py`."""

from monai_dilated.layers.convolution import channels_last
from monai_dilated.nets.dilated_unet import FullResolutionPath


class PathAlone(FullResolutionPath):
    def forward(self, image):
        return self.head(self.convs(self.stem(channels_last(image))))
