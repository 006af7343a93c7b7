"""Sheets of a match and of a sweep."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from PIL import Image, ImageOps
from torch import Tensor

from .layout import ACCENT, GAP, TILE, blank, captioned, column, page, row, text, tile

COLUMNS = 8
MOST_SHOWN = 3 * COLUMNS
BORDER = 4
WARNING = "#c9372a"


@dataclass(frozen=True)
class Inputs:
    pictures: Sequence[Tensor]
    names: Sequence[str]
    beyond: Collection[int] = ()  # those that the GAN cannot draw

    def card(self, index: int, *notes: str) -> Image.Image:
        beyond = index in self.beyond
        picture = tile(self.pictures[index], TILE - 2 * BORDER)
        card = ImageOps.expand(picture, BORDER, WARNING if beyond else ACCENT)
        for line in (self.names[index], *notes, *["beyond the GAN"] * beyond):
            card = captioned(card, line)
        return card


def match_sheet(inputs: Inputs, weights: Tensor, outputs: Tensor) -> Image.Image:
    """The heaviest inputs with their weights [1, m], above the outputs."""
    [weights] = weights
    heaviest = weights.argsort(descending=True, stable=True)[:MOST_SHOWN].tolist()
    given = [inputs.card(i, f"weight {weights[i]:.2g}") for i in heaviest]
    drawn = [tile(picture) for picture in outputs[:MOST_SHOWN]]
    return page(
        [*_section("Inputs", given, len(weights)), *_section("Outputs", drawn, len(outputs))]
    )


def sweep_sheet(inputs: Inputs, weights: Tensor, outputs: Tensor) -> Image.Image:
    """Each output lies nearer to an input the more weight [P, 2 or 3] it gave that input."""
    cells = [
        captioned(tile(picture), " : ".join(f"{share:.0%}" for share in shares))
        for picture, shares in zip(outputs, weights.tolist(), strict=True)
    ]
    corners = [inputs.card(index) for index in range(weights.shape[1])]
    if len(corners) == 2:
        return page(_rows([corners[0], *cells, corners[1]], 2 * COLUMNS))
    lines = [[corners[0]]]
    for first in weights[:, 0].unique().flip(0):
        members = (weights[:, 0] == first).nonzero()[:, 0]
        lines.append([cells[i] for i in members[weights[members, 2].argsort()].tolist()])
    lines[-1] = [corners[1], *lines[-1], corners[2]]
    rows = [row(line) for line in lines]
    return page([row([blank((rows[-1].width - each.width) // 2, 1), each], 0) for each in rows])


def _section(title: str, tiles: list[Image.Image], total: int) -> list[Image.Image]:
    heading = title if len(tiles) == total else f"{title}: {len(tiles)} of {total}"
    return [text(heading), column(_rows(tiles, COLUMNS), GAP)]


def _rows(tiles: list[Image.Image], columns: int) -> list[Image.Image]:
    return [row(tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
