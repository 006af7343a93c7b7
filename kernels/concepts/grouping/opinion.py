"""Ask for a second opinion where the features leave the groups in doubt.

Features may halve one kind of thing and lump two others, which leaves twin concepts and a kind
without any. Moving single pictures afterwards cannot mend that.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .partitions import Partition
from .view import View

Opinion = Callable[[Sequence[Tensor]], Tensor]  # to points [N, F], as an extractor gives

LEAST_PICTURES, LEAST_EACH = 12, 3  # among fewer, two views may agree by chance
MOST_ASKED, ASKED_EACH = 64, 4  # in all, or for each group if that is more
CLEAR = 0.85  # the clarity of groups that need no opinion
# Between these bounds an opinion goes from having no say to having its greatest.
AGREEMENT, CLEARER_BY, OVERLAP = (0.3, 0.5), (0.03, 0.1), (0.45, 0.6)
GREATEST_SAY = 0.75


def reconsidered(
    view: View, count: int, picture: Callable[[int], Tensor], opinion: Opinion | None
) -> View:
    """The view joined with the opinion, as far as that deserves a say, and with its answers."""
    if opinion is None or not _in_doubt(view, count):
        return view
    asked = view.in_sampling_order(count)[: max(MOST_ASKED, ASKED_EACH * count)]
    answers = opinion([picture(index) for index in asked.tolist()])
    own, other = (View(view.role, points, count) for points in (view.points[asked], answers))
    if not (agrees := _agreement(own, other, count)):
        return view
    say = GREATEST_SAY * agrees * _need(own.partition(count), other.partition(count))
    spread = F.normalize(view.spread(answers, asked))
    if say:
        joined = [(1 - say) ** 0.5 * _standard(view.points), say**0.5 * _standard(spread)]
        view = View(view.role, torch.cat(joined, dim=1), count)
    view.answers = spread
    return view


def _in_doubt(view: View, count: int) -> bool:
    enough = count > 1 and view.different >= max(LEAST_PICTURES, LEAST_EACH * count)
    return enough and view.partition(count).clarity < CLEAR


def _agreement(own: View, other: View, count: int) -> float:
    """From 0 to 1: how far the opinion sees the same likenesses."""
    if other.different < LEAST_EACH * count:  # it can hardly tell the pictures apart
        return 0.0
    distances = torch.stack([F.pdist(own.points), F.pdist(other.points)]).square()
    return _between(float(distances.corrcoef()[0, 1].nan_to_num()), AGREEMENT)


def _need(ours: Partition, theirs: Partition) -> float:
    """From 0 to 1: how far its groups are clearer, or our own run together."""
    return max(_between(theirs.clarity - ours.clarity, CLEARER_BY), _between(ours.overlap, OVERLAP))


def _between(value: float, bounds: tuple[float, float]) -> float:
    return float(np.interp(value, bounds, (0, 1)))


def _standard(points: Tensor) -> Tensor:
    """With a total variance of 1."""
    return points / points.var(0).sum().sqrt()
