"""New points among groups that need not cover them: each gets a group, or none."""

from typing import NamedTuple

import torch
from torch import Tensor

from .space import place, squared_distances, to_nearest, to_own_group

# Of a member's usual gain. Strays are judged more mildly, as a set's own pictures mostly belong.
LEAST_GAIN = 0.45  # at 0.2, over half of the photos of an unknown class would get a group
USUAL_GAIN = 0.5  # where no group has two members to show it; among photos it is 0.4 to 0.7
REACH = 4  # times the loneliest member's squared distance to its group: twice as far
AT_ONCE = 1024  # points


class Matches(NamedTuple):
    labels: Tensor  # long [N]; -1 for no match
    soft: Tensor  # [N, K], with rows that sum to 1
    confidence: Tensor  # [N], in the label, also where that is no match


def match_groups(points: Tensor, known: Tensor, labels: Tensor, blank: Tensor | None) -> Matches:
    """For points [N, F], among the `known` [M, F] with their `labels` [M] from 0 to K - 1.

    A point's gain is how much nearer its group is than `blank` [F], the point of an empty picture.
    Without that, its distance alone counts, against the distances within the groups.
    Known points with the label -1 were rejected, and what is more like them has no match either.
    """
    rejected, known, labels = known[labels < 0], known[labels >= 0], labels[labels >= 0]
    placed = [place(some, known, labels) for some in points.split(AT_ONCE)]
    found, soft = torch.cat([p.labels for p in placed]), torch.cat([p.soft for p in placed])
    to_group, among = torch.zeros(len(points)), to_own_group(known, labels).float()
    to_rejected = _to_nearest(points, rejected)
    for group in range(soft.shape[1]):
        members, own = labels == group, found == group
        to_group[own] = _to_nearest(points[own], known[members])
        # Spare shots of this very group lie among its members, and say nothing against a new one.
        if not (among[members] < _to_nearest(known[members], rejected)).all():
            to_rejected[own] = torch.inf
    shares = torch.ones(len(points))  # of the usual gain
    if blank is None:
        if (reach := REACH * among.nan_to_num(0).max()) > 0:
            shares = 1 - (1 - LEAST_GAIN) * to_group / reach
    elif (usual := _gains(among, known, blank).nanmedian().nan_to_num(USUAL_GAIN)) > 0:
        shares = _gains(to_group, points, blank) / usual
    shares = shares.nan_to_num(0).clamp(0, 1)
    shares = shares.where(to_rejected >= to_group, shares * LEAST_GAIN * to_rejected / to_group)
    fits = shares >= LEAST_GAIN
    confidence = soft.amax(1).minimum(shares).where(fits, 1 - shares)
    return Matches(found.where(fits, -1), soft, confidence)


def _to_nearest(points: Tensor, others: Tensor) -> Tensor:
    """[N], squared. Without others it is infinite."""
    if not len(others):
        return torch.full((len(points),), torch.inf)
    return to_nearest(squared_distances(points, others)).float()


def _gains(to_group: Tensor, points: Tensor, blank: Tensor) -> Tensor:
    return 1 - to_group / squared_distances(points, blank[None])[:, 0].float()
