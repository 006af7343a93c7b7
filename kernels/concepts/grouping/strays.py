"""Keep stray pictures from taking a group, and from spoiling the one that they join."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .partitions import Splitter

TRIMS = (1, 2, 3, 4, 6, 8, 12, 16)  # how many of the loneliest pictures may be left out
NEIGHBOURS = 3
RIVALRY = 0.5  # how much being like another group counts against a picture
FALL = 0.05  # the shortfall in similarity that divides typicality by e


def trimmed(similarity: Tensor, groups: Tensor) -> Tensor:
    """The groups [N] again, with -1 for the loneliest pictures if the others do better without.

    A few unrelated pictures may have only their loneliness in common. If they take a group, two
    true kinds have to share one. A small true group looks much the same, so the new split pays
    the cost of its smallest group and the old one does not.
    """
    count, best, most_gained = int(groups.max()) + 1, groups, 0.0
    trims = [trim for trim in TRIMS if 4 * trim <= len(groups) >= 3 * count + trim]
    if count == 1 or not trims:
        return groups
    loneliest = similarity.topk(NEIGHBOURS + 1).values.sum(1).argsort(stable=True)
    for trim in trims:
        kept = loneliest[trim:].sort().values
        splitter = Splitter(similarity[kept][:, kept])
        old = splitter.judged(groups[kept].unique(return_inverse=True)[1])
        new = splitter.split(count)
        if (gained := new.score - old.fit) > most_gained:
            best, most_gained = torch.full_like(groups, -1).index_put((kept,), new.groups), gained
    return best


def typicality(votes: Tensor, members: Tensor, labels: Tensor) -> Tensor:
    """[N, K] up to 1, from each picture's similarity to each group [N, K].

    A picture has 1 if it is as clearly of a group as the middle one of its `members` is.
    """
    first, second = F.pad(votes, (0, 1)).topk(2).values.chunk(2, dim=1)
    clearly = votes - RIVALRY * first.where(votes < first, second)
    usual = [own[members[labels == group]].median() for group, own in enumerate(clearly.T)]
    return ((clearly - torch.stack(usual)) / FALL).clamp(max=0).exp()
