"""The things that recur inside scenes. Each is cut out, and then grouped as a subject is."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError
from ...features import Extractor, Loadable, extract
from ...pictures import square, squares
from ...progress import Observer, Progress, unobserved
from .opinion import Opinion, reconsidered
from .regions import SIZE, edges, find_regions
from .view import Grouping, View

SCENES_AT_ONCE = 64  # they share one idea of the backdrop, and their patches are held together
MARGIN = 1.15  # a cut-out's side, over the longer side of its thing


class Parts(NamedTuple):
    masks: Tensor  # [N, K, 64, 64] of 0 and 1 over each picture's central square; no two overlap
    typicality: Tensor  # [N, K], see `Grouping`; 0 where a picture does not show the part
    favourites: Tensor | None  # see `Grouping`


def find_parts(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    count: int,
    observe: Observer = unobserved,
    opinion: Opinion | None = None,
) -> Parts:
    """A `count` of 0 chooses K. Every part is in some picture. What does not recur has no mask."""
    if not len(pictures):
        raise UserError("There are no pictures to find parts in.")
    found, points = [], []
    for chunk in torch.arange(len(pictures)).tensor_split(
        math.ceil(len(pictures) / SCENES_AT_ONCE)
    ):

        def within(_: Progress, done: int = int(chunk[0])) -> None:
            observe(Progress("Finding the parts", done, len(pictures)))

        scenes = [pictures[index] for index in chunk.tolist()]
        maps = extract(features, scenes, observe=within, method=features.network.patches)
        found.append(find_regions(maps, squares(scenes, SIZE).cpu()))
        if cuts := [cut() for cut in _things(scenes, found[-1], features.network.size)]:
            points.append(extract(features, cuts, observe=within, method=features.network.subject))
    regions, view = torch.cat(found), _view(points, count)
    things = _things(pictures, regions, features.network.size)
    view = reconsidered(view, count or view.best_count(), lambda n: things[n](), opinion)
    return _by_picture(regions, view.grouping(count or view.best_count()))


def _things(scenes: Sequence[Tensor], regions: Tensor, size: int) -> list[Callable[[], Tensor]]:
    """A cut-out of each region, made on demand, as those of a large set would fill the memory."""
    return [
        partial(_cut_out, scene, own, number, size)
        for scene, own in zip(scenes, regions, strict=True)
        for number in range(1, int(own.max()) + 1)
    ]


def _cut_out(picture: Tensor, regions: Tensor, number: int, size: int) -> Tensor:
    """One region of a picture, centred and alone on the backdrop's usual colour."""
    side, inside = 2 * size, regions == number
    picture = square(picture.float(), side).cpu()
    colour = square(picture, SIZE)[:, edges(SIZE)].median(1).values[:, None, None]
    cover = square(F.max_pool2d(inside[None].float(), 3, stride=1, padding=1), side)
    places = inside.nonzero() * side // SIZE
    low, high = places.amin(0), places.amax(0) + side // SIZE
    length = math.ceil(MARGIN * (high - low).max())
    top, left = ((low + high - length) // 2).tolist()
    window = (-left, left + length - side, -top, top + length - side)  # crops, or else pads
    return square(F.pad((picture - colour) * cover, window) + colour, size)


def _view(points: list[Tensor], count: int) -> View:
    if not points:
        raise UserError(
            "Nothing stands out from the backdrop of these pictures, so they have no parts. "
            "Set `find` to subjects or looks."
        )
    view = View("part", torch.cat(points), count)
    if count > view.different:
        raise UserError(
            f"Asked for {count} parts, but the different things that stand out in these pictures "
            f"number {view.different}. Ask for fewer, or add pictures."
        )
    return view


def _by_picture(regions: Tensor, things: Grouping) -> Parts:
    """`things` groups the regions of all the pictures, in their order."""
    counts, parts = regions.amax((1, 2)).tolist(), torch.arange(things.closeness.shape[1])
    own_parts = zip(things.groups.split(counts), regions, strict=True)
    labels = torch.stack([F.pad(own, (1, 0), value=-1)[each] for own, each in own_parts])
    typical = (things.typicality * things.members).split(counts)
    return Parts(
        (labels[:, None] == parts[:, None, None]).float(),
        torch.stack([F.pad(own, (0, 0, 0, 1)).amax(0) for own in typical]),
        things.favourites,
    )
