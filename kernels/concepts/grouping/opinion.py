"""Ask for a second opinion where the features leave the groups in doubt.

Features may halve one kind of thing and lump two others, which leaves twin concepts and a kind
without any. Moving single pictures afterwards cannot mend that.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .view import View

Opinion = Callable[[Sequence[Tensor]], Tensor]  # to points [N, F], as an extractor gives

LEAST_PICTURES, LEAST_EACH = 12, 3  # among fewer, two views may agree by chance
MOST_ASKED, ASKED_EACH = 64, 4  # in all, or for each group if that is more
CLEAR, APART = 0.7, 0.4  # the clarity and the overlap of groups that need no opinion
CHANCE, TRUSTED = 0.3, 0.6  # the agreement at which an opinion begins to count, and counts most
GREATEST_SAY = 0.75


def reconsidered(
    view: View, count: int, picture: Callable[[int], Tensor], opinion: Opinion | None
) -> View:
    """The view, joined with the opinion as far as the two agree on which pictures are alike."""
    if opinion is None or not _in_doubt(view, count):
        return view
    asked = view.in_turn(count)[: max(MOST_ASKED, ASKED_EACH * count)]
    answers = opinion([picture(index) for index in asked.tolist()])
    trust = (_agreement(view.points[asked], answers) - CHANCE) / (TRUSTED - CHANCE)
    if not trust > 0:
        return view
    say, others = GREATEST_SAY * min(trust, 1), F.normalize(view.spread(answers, asked))
    joined = [(1 - say) ** 0.5 * _standard(view.points), say**0.5 * _standard(others)]
    return View(view.role, torch.cat(joined, dim=1), count)


def _in_doubt(view: View, count: int) -> bool:
    if count < 2 or view.different < max(LEAST_PICTURES, LEAST_EACH * count):
        return False
    partition = view.partition(count)
    return partition.clarity < CLEAR or partition.overlap > APART


def _agreement(points: Tensor, others: Tensor) -> float:
    """The correlation of the squared distances. NaN if either sees no differences."""
    return float(torch.stack([F.pdist(points), F.pdist(others)]).square().corrcoef()[0, 1])


def _standard(points: Tensor) -> Tensor:
    """With a total variance of 1."""
    return points / points.var(0).sum().sqrt()
