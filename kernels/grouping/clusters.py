"""Split points into groups, and score the split against other numbers of groups.

Each point is averaged with its mutual neighbours, which removes what is peculiar to it. Distances
count as ranks and ratios, so their scale does not matter.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # loads its parts at first use, which keeps the host's start quick
import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 3  # outvote one chance match, and a group of four still has them all
UNDIVIDED = 0.55  # the score of one group: nine in ten classes of photos split no better
MOST_CHOSEN = 50  # groups, which keeps the search to about a second; a user may ask for more


class Partition(NamedTuple):
    labels: Tensor  # long [N], with no group empty
    score: float  # higher is better, across numbers of groups


class Clustering:
    """The partitions of different points [N, F].

    `unrelated` is the squared distance between points with nothing in common, if that is known.
    """

    def __init__(self, points: Tensor, unrelated: float = math.inf) -> None:
        self.size, self._points, self._unrelated = len(points), points.double(), unrelated
        self._squared = squared = torch.cdist(self._points, self._points).square_()
        self._average = F.pdist(self._points).square().mean()
        ranks = squared.argsort(stable=True).argsort()
        weights = (-(ranks + ranks.T).double() / 2 / NEIGHBOURS).softmax(1)
        self._averaged = weights @ (self._points - self._points.mean(0))
        # Angles, so that the averages of loose groups, which are short, stay as far apart as any.
        products = weights @ (squared.max() - squared) @ weights.T
        self._chords = (1 - products / products.diag().outer(products.diag()).sqrt()).relu().sqrt()

    @cached_property
    def best_count(self) -> int:
        """The number that scores best, or a higher one whose groups are all unlike each other."""
        most = min(max(1, self.size // 2), MOST_CHOSEN)
        tried = {count: self.partition(count) for count in range(1, most + 1)}
        best = max(tried, key=lambda count: tried[count].score)
        finer = (n for n in tried if n > best > 1 and self._gap(tried[n].labels) > self._average)
        return max(finer, default=best)

    def partition(self, count: int) -> Partition:
        """The cut whose average group fits best. It scores by its points' fit and its tightness."""
        if count == 1:  # a scattered set is no single group: its mean is short
            length = float((1 - self._average / self._unrelated).sqrt().nan_to_num())
            return Partition(torch.zeros(self.size, dtype=torch.long), min(UNDIVIDED, length))
        cuts = (_cut(tree, count) for tree in self._trees)
        labels = max(cuts, key=lambda labels: float(self._fits(labels).mean()))
        apart = labels[:, None] != labels
        within = self._squared[(~apart).triu(1)].mean().nan_to_num()
        score = self._fits(labels)[labels].mean() + 1 - within / self._squared[apart].mean()
        return Partition(labels, float(score - (1 / labels.bincount()).mean()))  # tiny is tight

    @cached_property
    def _trees(self) -> list[np.ndarray]:
        """Ward's method parts near kinds best, but would halve a large group to spare a small one.

        Average linkage does not.
        """
        ways = ((F.normalize(self._averaged), "ward"), (self._points, "average"))
        return [scipy.cluster.hierarchy.linkage(F.pdist(p).numpy(), way) for p, way in ways]

    def _fits(self, labels: Tensor) -> Tensor:
        """[K]: each group's silhouette, less one member's share, as tiny groups always fit well."""
        own, sizes = F.one_hot(labels).double(), labels.bincount().double()
        sums = self._chords @ own
        inside = (sums * own).sum(1) / (sizes[labels] - 1)
        outside = (sums / sizes).masked_fill(own > 0, math.inf).amin(1)
        silhouettes = ((outside - inside) / outside.maximum(inside)).nan_to_num(0)
        return silhouettes @ own / sizes * (1 - 1 / sizes)

    def _gap(self, labels: Tensor) -> float:
        """The mean squared distance between the nearest two groups, or 0 if a point is alone."""
        shares = F.normalize(F.one_hot(labels).double(), p=1, dim=0)
        between = (shares.T @ self._squared @ shares).fill_diagonal_(math.inf)
        return float(between.min()) if shares.max() < 1 else 0


def _cut(tree: np.ndarray, count: int) -> Tensor:
    """Exactly `count` groups. Merges are ranked by their order, because heights may tie."""
    order = np.arange(len(tree), dtype=float)
    labels = scipy.cluster.hierarchy.fcluster(tree, len(tree) - count, "monocrit", monocrit=order)
    return torch.from_numpy(labels).long() - 1
