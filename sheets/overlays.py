"""Concept maps drawn over their pictures."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from ..kernels.errors import UserError
from ..kernels.pictures import resized
from ..system_memory import free_memory
from .layout import captioned, page, row, text, whole_tile, within_tile

COOL, HOT = torch.tensor([[0.8, 0.1, 0.4], [1.0, 0.9, 0.2]])[:, :, None, None]
DIMMED, OPACITY = 0.6, 0.7
MOST_ROWS, MOST_COLUMNS = 24, 12
BYTES_A_PIXEL = 4 * (3 + 1)  # an overlay and a mask, in float32


def overlays(picture: Tensor, maps: Tensor) -> Tensor:
    """[K, 3, H, W]: the picture in grey, so that all colour is the map's. `maps` is [K, H, W]."""
    heat = maps[:, None]
    return torch.lerp(DIMMED * picture.mean(0), COOL.lerp(HOT, heat), OPACITY * heat)


def check_room(pictures: Sequence[Tensor], concepts: int) -> None:
    """Every concept of every picture is drawn at full size, which soon outgrows any memory."""
    needed = BYTES_A_PIXEL * concepts * sum(picture[0].numel() for picture in pictures)
    if needed > (free := free_memory()):
        raise UserError(
            f"The {concepts * len(pictures):,} overlays and masks would take "
            f"{needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB is free. "
            "Name fewer concepts in `only`, or give fewer or smaller pictures."
        )


def at_full_size(pictures: Sequence[Tensor], maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Overlays [N * K, 3, H, W] and maps [N * K, H, W], for N pictures of one size."""
    count, size = len(pictures) * len(maps[0]), pictures[0].shape[1:]
    drawn, large = torch.empty(count, *size, 3).movedim(-1, 1), torch.empty(count, *size)
    pairs = ((p, small) for p, own in zip(pictures, maps, strict=True) for small in own.split(1))
    for index, (picture, small) in enumerate(pairs):
        large[index] = resized(small, *size)
        drawn[index] = overlays(picture.float().cpu(), large[index, None])
    return drawn, large


def maps_sheet(
    pictures: Sequence[Tensor], maps: Sequence[Tensor], names: Sequence[str]
) -> Image.Image:
    """A row for each picture with its concepts. Of very many, it shows those that cover most."""
    rows: list[Image.Image] = []
    for picture, own in zip(pictures[:MOST_ROWS], maps, strict=False):
        small = within_tile(picture)
        chosen = sorted(own.mean((1, 2)).argsort(descending=True)[:MOST_COLUMNS].tolist())
        shown = [small, *overlays(small, resized(own[chosen], *small.shape[1:]))]
        captions = [f"picture {len(rows) + 1}", *(names[index] for index in chosen)]
        rows.append(
            row([captioned(whole_tile(s), c) for s, c in zip(shown, captions, strict=True)])
        )
    if len(pictures) > MOST_ROWS:
        rows.append(text(f"and {len(pictures) - MOST_ROWS} more pictures"))
    if len(names) > MOST_COLUMNS:
        rows.append(text(f"Each row has the {MOST_COLUMNS} largest of {len(names)} maps."))
    return page(rows)
