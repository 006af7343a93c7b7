"""A picture's look as a point: its colour, light and texture, and what a network sees of style."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features import Extractor
from ..pictures import LEVEL

STYLE_DEPTH = 0.25  # of the network: deeper layers see the subject
STYLE_WEIGHT = 1.5  # with less, painters run together; with more, subjects split a tint
OCTAVES = 4  # of detail: grain, blur and brushwork lie in these, and coarser ones show the subject


def look_points(statistics: Tensor, styles: Tensor, of_set: Tensor) -> Tensor:
    """Points [N, F] that lie close for pictures with one look, whatever they show.

    Styles have no scale of their own, and take it from the styles of the set.
    """
    deviation, mean = torch.std_mean(of_set, 0, correction=0)
    standard = (styles - mean) / deviation.clamp(min=LEVEL)
    return torch.cat([statistics, STYLE_WEIGHT * F.normalize(standard, eps=1.0)], dim=1)


def style(extractor: Extractor, pictures: Tensor) -> Tensor:
    """[B, F]: each channel's deviation and mean in an early layer (Huang and Belongie, 2017)."""
    maps = extractor.patches(pictures, STYLE_DEPTH)
    return torch.cat(torch.std_mean(maps, (2, 3), correction=0), dim=1)


def statistics(pictures: Tensor) -> Tensor:
    """[B, F]: the cast, the variety of colours, brightness, contrast and the slopes of detail.

    All are logarithms, so that twice as much of one counts like twice as much of another.
    """
    grey = pictures.mean(1, keepdim=True)
    light = grey.mean((2, 3), keepdim=True) + LEVEL
    cast = (pictures.mean((2, 3), keepdim=True) + LEVEL) / light
    variety = (pictures - grey * cast).square().mean((1, 2, 3)).sqrt() + LEVEL
    contrast = grey.std((1, 2, 3)) + LEVEL
    amounts = torch.column_stack([cast.flatten(1), variety, light.flatten(), contrast])
    return torch.cat([amounts.log(), (_detail(grey) + LEVEL).log().diff()], dim=1)


def _detail(grey: Tensor) -> Tensor:
    """[B, OCTAVES]: the strength of each level of a Laplacian pyramid."""
    strengths = []
    for _ in range(OCTAVES):
        smooth = F.avg_pool2d(F.pad(grey, [1] * 4, mode="replicate"), 3, stride=1)
        strengths.append((grey - smooth).abs().mean((1, 2, 3)))
        grey = F.avg_pool2d(smooth, 2)
    return torch.stack(strengths, dim=1)
