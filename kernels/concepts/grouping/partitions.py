"""Split pictures into a given number of groups, and score the split against other numbers.

Spectral clustering is right more often when groups are of a size, and average linkage when they
are not. The first stands unless the second finds groups with next to nothing in common.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # loads its parts at first use, which keeps the host's start quick
import torch
import torch.nn.functional as F
from torch import Tensor

from .affinity import FAINT, mutual_rank, pairs, relative

LEAST_REACH = 3.0  # in places on a picture's list of neighbours
CLEAN, CLEANER_BY = 0.35, 0.1  # the overlap at which average linkage overrules
TIGHTNESS_WEIGHT, SMALL_GROUP_COST = 0.4, 0.9
LOOSE = 0.4  # the similarity within a loose group, as a share of the usual best match
UNDIVIDED = 0.5  # the score of one group, which a split must beat


@dataclass(frozen=True)
class Partition:
    groups: Tensor  # long [N], with no group empty
    clarity: float  # up to 1, where being alike and sharing a group are the same thing
    overlap: float  # of the two groups that are most alike, from 0 to about 1
    fit: float  # of the groups to the similarities
    score: float  # the same less a cost for tiny groups, to compare with other numbers of groups


class Splitter:
    """The partitions of N different pictures, from their similarities [N, N]."""

    def __init__(self, similarity: Tensor) -> None:
        self.similarity, self.size = similarity, len(similarity)
        self._eigenvectors: dict[float, Tensor] = {}

    def split(self, count: int) -> Partition:
        if count == 1:
            groups = torch.zeros(self.size, dtype=torch.long)
        elif 2 * count > self.size:  # some must stand alone, so join only the most alike
            groups = _cut(_average_linkage(self.similarity), count)
        else:
            groups, linked = self._spectral(count), self._linked(count)
            to_beat = min(CLEAN, _overlap(self._means(groups)) - CLEANER_BY)
            if linked is not None and _overlap(self._means(linked)) < to_beat:
                groups = linked
        return self.judged(groups)

    def judged(self, groups: Tensor) -> Partition:
        """A split is good when each picture's own group is just those that it is like.

        Ranks keep near kinds apart, and values let groups differ in size. Tiny groups would
        always do well by both, so they pay.
        """
        if (count := int(groups.max()) + 1) == 1:
            return Partition(groups, 0.0, 0.0, UNDIVIDED, UNDIVIDED)
        together = _others(groups[:, None] == groups)
        ranks = mutual_rank(self.similarity, max(LEAST_REACH, self.size / count / 2))
        by_rank = _correlation(together, _others(ranks))
        by_value = _correlation(together, _others(self._relative).clamp(0, 1) ** 3)
        squared = 1 - _others(self.similarity)
        tightness = 1 - float(squared[together].mean().nan_to_num() / squared[~together].mean())
        fit = (by_rank + by_value) / 2 + TIGHTNESS_WEIGHT * tightness
        means = self._means(groups)
        score = fit - SMALL_GROUP_COST / self._smallest(groups.bincount(), means.diag())
        return Partition(groups, by_value, _overlap(means), fit, score)

    def _spectral(self, count: int) -> Tensor:
        """Ng, Jordan and Weiss (2001), with Ward's method for k-means so that nothing is random."""
        half_group = self.size / count / 2
        reach = LEAST_REACH * 2 ** max(0, int(math.log2(half_group / LEAST_REACH)))
        if reach not in self._eigenvectors:
            affinity = mutual_rank(self.similarity, reach)
            scale = affinity.sum(1).rsqrt()
            self._eigenvectors[reach] = torch.linalg.eigh(scale[:, None] * affinity * scale)[1]
        points = F.normalize(self._eigenvectors[reach][:, -count:])
        return _cut(scipy.cluster.hierarchy.linkage(F.pdist(points).numpy(), "ward"), count)

    @cached_property
    def _relative(self) -> Tensor:
        return relative(self.similarity)

    @cached_property
    def _tree(self) -> np.ndarray:
        return _average_linkage(self._relative)

    def _linked(self, count: int) -> Tensor | None:
        """The tree, cut where it has so many groups of two or more. The rest join the nearest."""
        # A merge of two lone pictures makes a group, and a merge of two groups ends one.
        groups_after = (torch.from_numpy(self._tree[:, :2] < self.size).sum(1) - 1).cumsum(0)
        if not len(merges := (groups_after == count).nonzero()):
            return None
        groups = _cut(self._tree, self.size - 1 - int(merges[-1]))
        members = F.one_hot(groups)[:, groups.bincount() > 1].double()
        closest = (self._relative @ members / members.sum(0)).argmax(1)
        return members.argmax(1).where(members.any(1), closest)

    def _means(self, groups: Tensor) -> Tensor:
        """[K, K]: the mean similarity between the different pictures of any two groups."""
        members, sizes = F.one_hot(groups).double(), groups.bincount()
        sums = members.T @ self.similarity @ members - sizes.diag()
        return sums / (sizes.outer(sizes) - sizes.diag()).clamp(min=1)

    def _smallest(self, sizes: Tensor, within: Tensor) -> float:
        """The size of the smallest group. Pictures with little in common count as fewer."""
        usual_best = _others(self.similarity).amax(1).median().clamp(min=FAINT)
        return float((1 + (within / (LOOSE * usual_best)).clamp(0, 1) * (sizes - 1)).min())


def _overlap(means: Tensor) -> float:
    """For the two groups that are most alike: their similarity, over that within them."""
    within = means.diag().clamp(min=FAINT)
    return float(pairs(means / within.outer(within).sqrt()).max())


def _correlation(together: Tensor, alike: Tensor) -> float:
    """The mean over the rows."""
    first, second = (each - each.mean(1, keepdim=True) for each in (together.double(), alike))
    return float(F.cosine_similarity(first, second).mean())


def _others(matrix: Tensor) -> Tensor:
    """[N, N - 1], without the diagonal."""
    return matrix[~torch.eye(len(matrix), dtype=torch.bool)].view(len(matrix), -1)


def _average_linkage(similarity: Tensor) -> np.ndarray:
    values = pairs(similarity)
    return scipy.cluster.hierarchy.linkage((values.max() - values).numpy(), "average")


def _cut(tree: np.ndarray, count: int) -> Tensor:
    """Exactly `count` groups. Merges are ranked by their order, because heights may tie."""
    order = np.arange(len(tree), dtype=float)
    labels = scipy.cluster.hierarchy.fcluster(tree, len(tree) - count, "monocrit", monocrit=order)
    return torch.from_numpy(labels).long() - 1
