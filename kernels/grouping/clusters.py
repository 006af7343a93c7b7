"""Split points into a given number of groups, and score the split against other numbers.

Spectral clustering is right more often when groups are of a size, and average linkage when they
are not, so both are tried. Distances count as ranks and ratios, so their scale does not matter.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # loads its parts at first use, which keeps the host's start quick
import torch
import torch.nn.functional as F
from torch import Tensor

from .neighbours import NEIGHBOURS

REACH = 5  # places on a list of neighbours: about the smallest group that is worth training on
UNDIVIDED = 0.28  # the score of one group; most splits of a single class of photos stay below it
MOST_CHOSEN = 50  # groups, which keeps the search to about a second; a user may ask for more


class Partition(NamedTuple):
    labels: Tensor  # long [N], with no group empty
    score: float  # higher is better, across numbers of groups


class Clustering:
    """The partitions of N points, from their squared distances [N, N].

    `unrelated` is the squared distance between points with nothing in common, if that is known.
    """

    def __init__(self, squared: Tensor, unrelated: float = math.inf) -> None:
        self.size = len(squared)
        self._squared = squared
        tightness = float(1 - squared.mean() / unrelated)  # a scattered set is no single group
        one = Partition(torch.zeros(self.size, dtype=torch.long), min(UNDIVIDED, tightness))
        self._known = {1: one}
        if self.size == 1:
            return
        places = squared.argsort(stable=True).argsort()
        self._mutual_rank = (places + places.T) / 2
        similarity = 1 - squared / _others(squared).mean()
        # Against each point's best matches, so that a loose group counts as much as a tight one.
        best = _others(similarity).topk(min(NEIGHBOURS, self.size - 1)).values.clamp(min=0).mean(1)
        self._relative = similarity / (best.outer(best).sqrt() + _TINY)
        self._tree = _linkage(self._relative.clamp(min=-1))
        affinity = self._affinity(REACH) * similarity.clamp(min=_TINY)
        scale = affinity.fill_diagonal_(0).sum(1).rsqrt()
        self._eigenvectors = torch.linalg.eigh(scale[:, None] * affinity * scale)[1]

    def best_count(self) -> int:
        counts = range(1, min(self.size // 2, MOST_CHOSEN) + 1)
        return max(counts, key=lambda count: self.partition(count).score, default=1)

    def partition(self, count: int) -> Partition:
        if count not in self._known:
            labels, fit = self._split(count)
            # Tiny groups always fit well, so they pay.
            self._known[count] = Partition(labels, fit - float((1 / labels.bincount()).mean()))
        return self._known[count]

    def _split(self, count: int) -> tuple[Tensor, float]:
        if 2 * count > self.size:  # some must stand alone, so only the most alike are joined
            tried = [_cut(_linkage(-self._squared), count)]
        else:
            tried = [self._spectral(count), *self._linked(count)]
        return max(((labels, self._fit(labels)) for labels in tried), key=lambda pair: pair[1])

    def _affinity(self, reach: float) -> Tensor:
        """High for two points that are each among the other's `reach` nearest."""
        return (-self._mutual_rank / reach).exp()

    def _spectral(self, count: int) -> Tensor:
        """Ng, Jordan and Weiss (2001), with Ward's method for k-means so that nothing is random."""
        points = F.normalize(self._eigenvectors[:, -count:])
        return _cut(scipy.cluster.hierarchy.linkage(F.pdist(points).numpy(), "ward"), count)

    def _linked(self, count: int) -> list[Tensor]:
        """The tree, if it ever has so many groups of two or more. Lone points join the nearest."""
        # A merge of two lone points makes a group, and a merge of two groups ends one.
        groups_after = (torch.from_numpy(self._tree[:, :2] < self.size).sum(1) - 1).cumsum(0)
        if not len(merges := (groups_after == count).nonzero()):
            return []
        labels = _cut(self._tree, self.size - 1 - int(merges[-1]))
        members = F.one_hot(labels)[:, labels.bincount() > 1].double()
        closest = (self._relative @ members / members.sum(0)).argmax(1)
        return [members.argmax(1).where(members.any(1), closest)]

    def _fit(self, labels: Tensor) -> float:
        """Up to 1: how far each point's group is just its neighbours, and how tight groups are."""
        together = _others(labels[:, None] == labels)
        near = _others(self._affinity(self.size / (int(labels.max()) + 1) / 2))
        mates, near = (each - each.mean(1, keepdim=True) for each in (together.float(), near))
        squared = _others(self._squared)
        tightness = 1 - squared[together].mean().nan_to_num() / squared[~together].mean()
        return float(F.cosine_similarity(mates, near).mean() + tightness) / 2


_TINY = torch.finfo(torch.float32).eps


def _others(matrix: Tensor) -> Tensor:
    """[N, N - 1], without the diagonal."""
    size = len(matrix)
    return matrix.flatten()[1:].view(size - 1, size + 1)[:, :-1].reshape(size, size - 1)


def _linkage(similarity: Tensor) -> np.ndarray:
    values = scipy.spatial.distance.squareform(similarity.numpy(), checks=False)
    return scipy.cluster.hierarchy.linkage(values.max() - values, "average")


def _cut(tree: np.ndarray, count: int) -> Tensor:
    """Exactly `count` groups. Merges are ranked by their order, because heights may tie."""
    order = np.arange(len(tree), dtype=float)
    labels = scipy.cluster.hierarchy.fcluster(tree, len(tree) - count, "monocrit", monocrit=order)
    return torch.from_numpy(labels).long() - 1
