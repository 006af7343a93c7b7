"""Grouping's sheet: every picture in its group, then the strays and the near-duplicates."""

import math
from collections import defaultdict
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from ..kernels.concepts.renaming import NUMBERED
from ..kernels.grouping import Groups
from ..kernels.pictures import to_bytes
from .layout import FAINT, GAP, TILE, captioned, column, flowed, grid, page, text, within_tile

DOUBT = "#f28c00"
COLUMNS = 10  # or more, to keep the sheet near a square
AREA = 8_000_000  # pixels that the tiles share, once they cannot all have their full size
SMALLEST, SMALLEST_NAMED = 8, 80  # sides of a tile
OUTSIDE = 0.2  # how much of a picture shows outside a part


def summary(groups: Groups) -> list[str]:
    """The sheet's title, and each group's heading."""
    counts = (
        counted(int(groups.doubtful.sum()), "doubtful picture"),
        counted(len(groups.strays), "stray"),
        counted(len(groups.duplicates), "near-duplicate"),
    )
    title = f"{counted(len(groups.sources), 'picture')} in {counted(len(groups.groups), 'group')}"
    lines = [f"{title}, with {counts[0]}, {counts[1]} and {counts[2]}"]
    for group, size in zip(groups.groups, groups.members.sum(0).tolist(), strict=True):
        role = "" if set(groups.roles) == {"subject"} else f" ({group.role})"
        unnamed = NUMBERED.fullmatch(group.name)
        suggested = "".join(f", perhaps '{word}'" for word in group.suggestions[:1] if unnamed)
        lines.append(f"{group.name}{role}: {counted(size, 'picture')}{suggested}")
    return lines


def group_sheet(groups: Groups) -> Image.Image:
    """The more pictures there are, the smaller they are drawn. None is left out."""
    copies = defaultdict(list)
    for copy, original in groups.duplicates.items():
        copies[original].append(copy)
    count = int(groups.members.sum()) + len(groups.strays) + len(groups.duplicates) + len(copies)
    side = max(SMALLEST, min(TILE, math.isqrt(AREA // count)))
    across, gap = max(COLUMNS, math.isqrt(2 * count)), math.ceil(GAP * side / TILE)
    width = across * (side + gap)
    letters = max(18, width // 90)  # so that headings can be read where the whole sheet is in view

    def shown(number: int, group: int | None = None) -> Image.Image:
        whole = to_bytes(within_tile(groups.sources[number].picture))
        picture = Image.fromarray(whole.movedim(0, -1).numpy())
        if group is not None and groups.masks is not None:
            picture = dimmed_outside(picture, groups.masks[number, group])
        picture = ImageOps.pad(picture, (side, side), color=FAINT)
        if group is not None and groups.doubtful[number]:
            ImageDraw.Draw(picture).rectangle((0, 0, side - 1, side - 1), None, DOUBT, gap + 1)
        name = groups.sources[number].name
        return captioned(picture, name) if side >= SMALLEST_NAMED else picture

    def block(numbers: Sequence[int], group: int | None = None) -> Image.Image:
        return grid([shown(number, group) for number in numbers], across, gap)

    title, *headings = summary(groups)
    sections = [
        column([text(heading, size=letters), block(_in_order(groups, group), group)])
        for group, heading in enumerate(headings)
    ]
    parts = [text(title, size=letters * 5 // 4)]
    if groups.doubtful.any():
        parts.append(text("A doubtful picture has an orange frame.", size=letters * 3 // 4))
    parts += flowed(sections, width)
    if strays := groups.strays:
        parts += [text(f"Strays, in no group: {len(strays):,}", size=letters), block(strays)]
    if copies:
        heading = f"Near-duplicates, each after its original: {len(groups.duplicates):,}"
        families = [block([original, *others]) for original, others in sorted(copies.items())]
        parts += [text(heading, size=letters), *flowed(families, width)]
    return page(parts)


def _in_order(groups: Groups, group: int) -> list[int]:
    """A group's pictures as the folder has them, and the doubtful ones last."""
    members = groups.members[:, group].nonzero().flatten()
    return members[groups.doubtful[members].argsort(stable=True)].tolist()


def dimmed_outside(picture: Image.Image, mask: Tensor) -> Image.Image:
    inside = Image.fromarray(mask.clamp(min=round(255 * OUTSIDE)).numpy())
    grey = Image.new("RGB", picture.size, "grey")
    return Image.composite(picture, grey, inside.resize(picture.size, Image.Resampling.BILINEAR))


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"
