"""Small pieces that sheets are put together from. Each takes and returns Pillow images."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..kernels.pictures import resized, square, to_bytes

PAPER, INK, FAINT, ACCENT = "#ffffff", "#1f2430", "#d5d9e0", "#2a62c9"
TILE = 128
GAP = 6
# On macOS, Windows and Linux. Those that have Chinese and Japanese come first.
SYSTEM_FONTS = (
    *("Arial Unicode.ttf", "msyh.ttc", "NotoSansCJK-Regular.ttc"),
    *("arial.ttf", "DejaVuSans.ttf", "LiberationSans-Regular.ttf"),
)


def tile(picture: Tensor, size: int = TILE) -> Image.Image:
    """A picture [3, H, W], in [0, 1] or uint8, as a square."""
    values = picture.float() if picture.is_floating_point() else picture / 255
    return Image.fromarray(to_bytes(square(values, size)).movedim(0, -1).numpy())


def within_tile(picture: Tensor) -> Tensor:
    """All of it, with a tile's side as its longer one."""
    size = (max(1, side * TILE // max(picture.shape[1:])) for side in picture.shape[1:])
    return resized(picture.float().cpu(), *size)


def whole_tile(picture: Tensor) -> Image.Image:
    """A tile with white margins, where `tile` would crop."""
    small = Image.fromarray(to_bytes(within_tile(picture)).movedim(0, -1).numpy())
    whole = blank(TILE, TILE)
    whole.paste(small, (0, TILE - small.height))
    return whole


def text(words: str, width: int | None = None, size: int = 15) -> Image.Image:
    """One line. If it is wider than `width` it loses its middle, as names differ at their ends."""
    whole = words = " ".join(words.split())
    font, kept = _font(size, plain=words.isascii()), min(len(words) // 2, width or 0)
    while kept > 1 and font.getlength(words) > (width or 0):
        kept -= 1
        words = f"{whole[:kept]}…{whole[-kept:]}"
    line = blank(width or int(font.getlength(words)) + 1, round(size * 1.4))
    ImageDraw.Draw(line).text((0, 0), words, INK, font)
    return line


def captioned(image: Image.Image, caption: str) -> Image.Image:
    return column([image, text(caption, image.width, size=12)], gap=2)


def blank(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height), PAPER)


def row(parts: Sequence[Image.Image], gap: int = GAP) -> Image.Image:
    """Side by side, aligned at the top."""
    width = sum(part.width + gap for part in parts) - gap
    whole, left = blank(max(width, 0), max((part.height for part in parts), default=0)), 0
    for part in parts:
        whole.paste(part, (left, 0))
        left += part.width + gap
    return whole


def column(parts: Sequence[Image.Image], gap: int = GAP) -> Image.Image:
    """One below another, aligned at the left."""
    height = sum(part.height + gap for part in parts) - gap
    whole, top = blank(max((part.width for part in parts), default=0), max(height, 0)), 0
    for part in parts:
        whole.paste(part, (0, top))
        top += part.height + gap
    return whole


def grid(parts: Sequence[Image.Image], across: int, gap: int = GAP) -> Image.Image:
    lines = (parts[start : start + across] for start in range(0, len(parts), across))
    return column([row(line, gap) for line in lines], gap)


def flowed(parts: Sequence[Image.Image], width: int, gap: int = 5 * GAP) -> list[Image.Image]:
    """Lines, in which small parts stand side by side as far as `width` allows."""
    lines: list[Image.Image] = []
    for part in parts:
        if lines and lines[-1].width + gap + part.width <= width:
            part = row([lines.pop(), part], gap)
        lines.append(part)
    return lines


def page(parts: Sequence[Image.Image]) -> Image.Image:
    """A finished sheet: the parts in a column, with a margin."""
    body = column(parts, gap=2 * GAP)
    whole = blank(body.width + 6 * GAP, body.height + 6 * GAP)
    whole.paste(body, (3 * GAP, 3 * GAP))
    return whole


@cache
def _font(size: int, plain: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own is the same everywhere, but has little more than ASCII."""
    for name in () if plain else SYSTEM_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
