"""Let the diffusion model correct the pictures that the features grouped wrongly.

The loss is noisy, and the features are often right. So a picture moves only as far as the loss
outweighs what they say of it.

A prior [N, K] is how likely the features make each concept. A picture is scored only against the
concepts that are above 0 in it, and a stray has none.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..grouping import Grouping
from ..weights import solve_weights

CANDIDATES = 4  # of each role
PRIOR_STRENGTH = 0.02  # the share of a picture's loss that odds of e to 1 are worth
UNLIKELY = 1e-4
MOST_SCORED = 100  # pictures, so that a large set costs little more than a small one


def with_shared_strays(views: Sequence[Grouping]) -> list[Grouping]:
    """A stray in one view is left out of all, unless that would leave a group with nothing."""
    stray = torch.stack([view.groups < 0 for view in views]).any(0)
    for own in (view.members for view in views):
        stray &= ~own[:, ~own[~stray].any(0).bool()].any(1).bool()
    placed = (view.groups.where(view.groups >= 0, view.closeness.argmax(1)) for view in views)
    pairs = zip(views, placed, strict=True)
    return [replace(view, groups=groups.masked_fill(stray, -1)) for view, groups in pairs]


def prior_from(view: Grouping) -> Tensor:
    own = view.members
    likely = (view.closeness.float() + own).clamp(min=UNLIKELY)
    best = likely.topk(min(CANDIDATES, likely.shape[1])).indices
    kept = torch.zeros_like(likely).scatter(1, best, likely.gather(1, best))
    return F.normalize(kept, p=1) * own.sum(1, keepdim=True)


def candidates_of(prior: Tensor) -> Tensor:
    """The columns [N, C] that are above 0 in each row. Every row has as many."""
    return prior.nonzero()[:, 1].view(len(prior), -1)


def most_doubtful(prior: Tensor, held: Tensor) -> Tensor:
    """bool [N]: the pictures to score, which are those least sure of the concepts they hold."""
    sureness = (prior * held).sum(1).where(held.any(1), torch.inf)
    return sureness.argsort(stable=True).argsort() < MOST_SCORED


def best_weights(grams: Tensor, prior: Tensor, rivals: Sequence[Sequence[int]]) -> Tensor:
    """The weights [N, K] that minimise the paper's loss and a cost for going against the prior.

    `grams` [N, C, C] are over each picture's candidates. Each role has an equal share of a
    picture, and is solved in turn with the others held where they are. Training gives each role a
    weight of 1, but shares pick the same concepts without a pass for the unconditional score.
    """
    candidates = candidates_of(prior)
    likely = prior.gather(1, candidates).double()
    places = [torch.isin(candidates, torch.tensor(role)) for role in rivals]
    weights = torch.stack([F.normalize(likely * place, p=1) for place in places]).mean(0)
    for place in places * len(rivals):
        own = candidates_of(place)
        choices = F.one_hot(own, place.shape[1]) / len(rivals) + (weights * ~place)[:, None]
        chances = likely.gather(1, own)
        doubt = (chances.amax(1, keepdim=True) / chances).log().diag_embed()
        solved = solve_weights(choices @ grams @ choices.mT + PRIOR_STRENGTH * doubt)
        weights = (solved.double()[:, None] @ choices)[:, 0]
    return torch.zeros_like(prior).scatter(1, candidates, weights.float())


def strongest(weights: Tensor, rivals: Sequence[Sequence[int]]) -> Tensor:
    """Sparse weights [N, K]: in each picture, 1 for the strongest of each role."""
    chosen = torch.zeros_like(weights)
    for role in rivals:
        best = weights[:, role].max(1)
        chosen[:, role] = F.one_hot(best.indices, len(role)).float() * (best.values > 0)[:, None]
    return chosen


def regrouped(held: Tensor, solved: Tensor, rivals: Sequence[Sequence[int]]) -> Tensor:
    """New sparse weights. Each concept keeps the best of its pictures, so that none ends empty."""
    best = (solved + 1).where(held > 0, 0).argmax(0)
    kept = F.one_hot(best, len(held)).T * (held > 0)
    return strongest(solved + 2 * kept, rivals)
