"""Extractors that need no weights."""

import torch.nn.functional as F
from torch import Tensor

from ...kernels.features import Extractor


class Plain(Extractor):
    """What it measures is what the user asked for, so it is left to scale."""

    learned = False


class Pixels(Plain):
    """The picture itself, small."""

    name, size = "pixels", 32

    def forward(self, pictures: Tensor) -> Tensor:
        return self.prepared(pictures).flatten(1)


class Colour(Plain):
    """The mean colour."""

    name, size = "colour", 32

    def forward(self, pictures: Tensor) -> Tensor:
        return self.prepared(pictures).mean((2, 3))


class Edges(Plain):
    """Where the outlines are: Sobel's gradient strength over the three channels, at 32 x 32."""

    name, size = "edges", 64

    def forward(self, pictures: Tensor) -> Tensor:
        across = pictures.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
        filters = pictures.new_empty(6, 1, 3, 3)
        filters[0::2], filters[1::2] = across, across.T
        padded = F.pad(self.prepared(pictures), [1] * 4, mode="replicate")
        squared = F.conv2d(padded, filters, groups=3).square().sum(1, keepdim=True) / 3
        # The root has no finite slope at 0, which is every flat area.
        return F.avg_pool2d((squared + 1e-6).sqrt(), 2).flatten(1)
