"""Where in the picture a term acts."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Box:
    """In shares of the picture's width and height, from its top left corner."""

    left: float
    right: float
    top: float = 0.0
    bottom: float = 1.0


Region = Tensor | Box  # a mask is [M, H, W] of any size, and is repeated over the batch of latents


def fitted_mask(region: Region | None, latents: Tensor) -> Tensor:
    """How much of each cell the region covers: [B, 1, h, w], for latents [B, C, h, w]."""
    height, width = latents.shape[-2:]
    if isinstance(region, Tensor):
        small = F.interpolate(region.float()[:, None], (height, width), mode="area")
    else:
        box = region or Box(0, 1)
        rows, columns = _covered(box.top, box.bottom, height), _covered(box.left, box.right, width)
        small = rows.outer(columns)[None, None]
    return small.to(latents)[torch.arange(len(latents)) % len(small)]


def _covered(start: float, end: float, cells: int) -> Tensor:
    return torch.arange(cells + 1.0).clamp(start * cells, end * cells).diff()
