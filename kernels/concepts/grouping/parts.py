"""The things that recur inside scenes. Each is cut out, and then grouped as a subject is."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError
from ...features import Extractor, Loadable, extract
from ...pictures import square, squares
from ...progress import Observer, Progress, unobserved
from .opinion import Opinion, reconsidered
from .regions import SIZE, edges, find_regions
from .view import View

SCENES_AT_ONCE = 64  # they share one idea of the backdrop, and their patches are held together
MARGIN = 1.15  # a cut-out's side, over the longer side of its thing


def find_parts(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    count: int,
    observe: Observer = unobserved,
    opinion: Opinion | None = None,
) -> Tensor:
    """Masks [N, K, 64, 64] of 0 and 1 over each picture's central square, which never overlap.

    A `count` of 0 chooses K. Every part is in some picture, and what does not recur is in no mask.
    """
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
    return _masks(regions, view.grouping(count or view.best_count()).groups)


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


def _masks(regions: Tensor, parts: Tensor) -> Tensor:
    """`parts` [R] is the part that each region is, or -1."""
    own_parts = parts.split(regions.amax((1, 2)).tolist())
    labels = [
        F.pad(own, (1, 0), value=-1)[each] for own, each in zip(own_parts, regions, strict=True)
    ]
    return (
        torch.stack(labels)[:, None] == torch.arange(int(parts.max()) + 1)[:, None, None]
    ).float()
