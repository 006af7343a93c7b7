"""Keep stray pictures from taking a group, and from spoiling the one that they join."""

import math

import torch
from torch import Tensor

from .partitions import Splitter

MOST_TRIMMED = 4  # pictures, so that no group of five can be lost
LEAST_KEPT = 3  # for each group
NEIGHBOURS = 3  # whose similarity says how lonely a picture is
LEAST_GAIN = 0.2  # in fit. A small true group looks much like strays, and must not go lightly.
RIVALRY = 0.5  # how much being like another group counts against a picture
FALL = 0.03  # the shortfall in similarity that divides typicality by e


def trimmed(similarity: Tensor, groups: Tensor) -> Tensor:
    """The groups [N] again, with -1 for the loneliest pictures if the others do better without.

    A few unrelated pictures may have only their loneliness in common. If they take a group, two
    true kinds have to share one.
    """
    size, count = len(groups), int(groups.max()) + 1
    most = min(MOST_TRIMMED, size // 4, size - LEAST_KEPT * count)
    if count == 1 or most < 1:
        return groups
    loneliest = similarity.topk(NEIGHBOURS + 1).values.sum(1).argsort(stable=True)
    best, to_beat = groups, LEAST_GAIN
    for trim in range(1, most + 1):
        kept = loneliest[trim:].sort().values
        splitter = Splitter(similarity[kept][:, kept])
        old = splitter.judged(groups[kept].unique(return_inverse=True)[1])
        new = splitter.split(count)
        if (gain := new.fit - old.fit) > to_beat:
            best, to_beat = torch.full_like(groups, -1).index_put((kept,), new.groups), gain
    return best


def typicality(votes: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """[N, K] up to 1, from each picture's similarity to each group [N, K].

    The pictures in `rows` make up the groups, as `labels` says. The best two thirds of each have
    1, so that a run of near copies does not make all the others look odd.
    """
    if votes.shape[1] == 1:  # nothing shows how far apart unrelated pictures are
        return torch.ones_like(votes)
    first, second = votes.topk(2).values.chunk(2, dim=1)
    margins = votes - RIVALRY * first.where(votes < first, second)
    of_members = (column[rows[labels == group]] for group, column in enumerate(margins.T))
    enough = torch.stack([own.kthvalue(math.ceil(len(own) / 3)).values for own in of_members])
    return ((margins - enough) / FALL).clamp(max=0).exp()
