"""Fit coarse maps [K, h, w] of a picture to its edges."""

import torch
from torch import Tensor

from .pictures import resized

COARSE_AREA, FINE_AREA = 32**2, 128**2  # of the grids that smoothing reads and writes
PLACES_AT_ONCE = 128  # so that their weights stay in the processor's cache


def _size_with_area(picture: Tensor, area: float) -> tuple[int, int]:
    """The height and width that have about that area and the picture's shape."""
    scale = (area / picture[0].numel()) ** 0.5
    height, width = (max(1, round(side * scale)) for side in picture.shape[-2:])
    return height, width


def edge_aware(maps: Tensor, picture: Tensor, reach: float) -> Tensor:
    """A joint bilateral filter: each place takes the mean of near places of a like colour.

    `reach` is a share of the picture's side. Colours are measured against the picture's own spread.
    """
    if reach == 0:
        return maps
    area = picture[0].numel()
    coarse, fine = (_size_with_area(picture, min(a, area)) for a in (COARSE_AREA, FINE_AREA))
    variance, mean = torch.var_mean(resized(picture, *coarse), (1, 2), correction=0)
    spread = variance.sum().sqrt().clamp(min=1 / 255)

    def points(size: tuple[int, int]) -> Tensor:
        """Colour and position [h * w, 5], in units of the filter's widths."""
        axes = [
            (torch.arange(count).to(picture) + 0.5) / count * side / area**0.5
            for count, side in zip(size, picture.shape[1:], strict=True)
        ]
        colours = resized(picture, *size).flatten(1).T - mean
        return torch.cat([colours / spread, torch.cartesian_prod(*axes) / reach], dim=1)

    sources, values = points(coarse), resized(maps, *coarse).flatten(1).T
    # Of -|target - source|^2 / 2, the target's own square cancels in the softmax.
    bias, targets = sources.square().sum(1) / -2, points(fine).split(PLACES_AT_ONCE)
    rows = [torch.addmm(bias, few, sources.T).softmax(1) @ values for few in targets]
    return torch.cat(rows).T.unflatten(1, fine)
