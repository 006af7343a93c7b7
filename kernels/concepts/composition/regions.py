"""Where in the picture a term acts."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Span = tuple[float, float]


@dataclass(frozen=True)
class Box:
    """In shares of the picture's width and height, from its top left corner."""

    left: float
    right: float
    top: float = 0.0
    bottom: float = 1.0

    def edges(self, height: int, width: int) -> tuple[Span, Span]:
        """Its rows and its columns in a latent of that size."""
        return (self.top * height, self.bottom * height), (self.left * width, self.right * width)


class Area(Box):
    """A box that the model sees cut out, as a picture of its own."""

    def edges(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        rows, columns = super().edges(height, width)
        return _whole_cells(rows, height), _whole_cells(columns, width)


Region = Tensor | Box  # a mask is [M, H, W] of any size, and is repeated over the batch of latents


def fitted_mask(region: Region | None, latents: Tensor) -> Tensor:
    """How much of each cell the region covers: [B, 1, h, w], for latents [B, C, h, w]."""
    height, width = latents.shape[-2:]
    if isinstance(region, Tensor):
        small = F.interpolate(region.float()[:, None], (height, width), mode="area")
    else:
        rows, columns = (region or Box(0, 1)).edges(height, width)
        small = _covered(rows, height).outer(_covered(columns, width))[None, None]
    return small.to(latents)[torch.arange(len(latents)) % len(small)]


def _covered(span: Span, cells: int) -> Tensor:
    return torch.arange(cells + 1.0).clamp(*span).diff()


def _whole_cells(span: Span, cells: int) -> tuple[int, int]:
    start = min(round(span[0]), cells - 1)
    return start, max(round(span[1]), start + 1)
