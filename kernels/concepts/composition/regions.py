"""Where in the picture a term acts."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError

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


Region = Tensor | Box  # a mask is [M, H, W] of any size: one for each latent, or for each frame


def fitted_mask(region: Region | None, latents: Tensor) -> Tensor:
    """How much of each cell the region covers: [B, 1, ..., h, w], for latents [B, C, ..., h, w]."""
    batch, _, *cells = latents.shape
    if region is None:
        return latents.new_ones(batch, 1, *cells)
    height, width = sides_of(latents)
    if isinstance(region, Box):
        rows, columns = region.edges(height, width)
        small = _covered(rows, height).outer(_covered(columns, width))[None, None]
    elif len(cells) == 3 and cells[0] > 1:
        small = F.interpolate(region.float()[None, None], cells, mode="area")
    else:
        small = F.interpolate(region.float()[:, None], (height, width), mode="area")
    small = small.to(latents)[torch.arange(batch) % len(small)]
    return small.view(batch, 1, *[-1] * (len(cells) == 3), height, width).expand(batch, 1, *cells)


def sides_of(latents: Tensor) -> tuple[int, int]:
    """The height and width of latents that regions fit: those of pictures or of frames."""
    if latents.ndim not in (4, 5):
        raise UserError(
            "This model's latents have no height and width, so MASK and AREA do not fit them. "
            "Take those out of the Concept AND Composer's prompt."
        )
    return latents.shape[-2], latents.shape[-1]


def _covered(span: Span, cells: int) -> Tensor:
    return torch.arange(cells + 1.0).clamp(*span).diff()


def _whole_cells(span: Span, cells: int) -> tuple[int, int]:
    start = min(round(span[0]), cells - 1)
    return start, max(round(span[1]), start + 1)
