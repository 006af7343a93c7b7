"""The board's pictures. Its tiles travel in a few JPEG pages, as a folder may have thousands."""

import io
from collections.abc import Sequence

from PIL import Image
from torch import Tensor

from ..kernels.concepts.concept import Source
from ..kernels.grouping.edits import Found
from ..kernels.pictures import THUMBNAIL_SIZE, to_bytes
from .groups import dimmed_outside

ACROSS = 8  # cells of a page, and as many down


def cells(found: Found) -> list[int]:
    """Each tile's. A group's lie together, so that a screenful needs few pages."""
    things = (
        range(len(found.tiles)) if found.masks is not None else [t.picture for t in found.tiles]
    )
    by_group = sorted(range(len(things)), key=lambda number: found.tiles[number].nearest)
    places = {thing: n for n, thing in enumerate(dict.fromkeys(things[n] for n in by_group))}
    return [places[thing] for thing in things]


def pages(found: Found, sources: Sequence[Source]) -> list[bytes]:
    """Each cell is a thumbnail, which the page gives its shape again."""
    tiles = [tile for _, tile in sorted({c: t for t, c in enumerate(cells(found))}.items())]
    done = []
    for start in range(0, len(tiles), ACROSS**2):
        page = Image.new("RGB", (ACROSS * THUMBNAIL_SIZE,) * 2)
        for cell, tile in enumerate(tiles[start : start + ACROSS**2]):
            shown = _shown(found, tile, sources[found.tiles[tile].picture].thumbnail)
            page.paste(shown, (cell % ACROSS * THUMBNAIL_SIZE, cell // ACROSS * THUMBNAIL_SIZE))
        done.append(_jpeg(page))
    return done


def large(found: Found, tile: int, picture: Tensor) -> bytes:
    return _jpeg(_shown(found, tile, to_bytes(picture)))


def _shown(found: Found, tile: int, pixels: Tensor) -> Image.Image:
    picture = Image.fromarray(pixels.movedim(0, -1).numpy())
    if found.masks is None or found.tiles[tile].group is None:
        return picture
    return dimmed_outside(picture, 255 * found.masks[tile].byte())


def _jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
