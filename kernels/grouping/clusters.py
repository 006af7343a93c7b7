"""Split points into groups, and score the split against other numbers of groups.

Each point is averaged with its mutual neighbours, which removes what is peculiar to it. Distances
count as ranks and ratios, so their scale does not matter.
"""

import math
from functools import cached_property
from typing import Literal, NamedTuple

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
        weights = (-mutual_ranks(squared) / NEIGHBOURS).softmax(1)
        self._averaged = weights @ (self._points - self._points.mean(0))
        # Angles, so that the averages of loose groups, which are short, stay as far apart as any.
        products = weights @ (squared.max() - squared) @ weights.T
        self._chords = (1 - products / products.diag().outer(products.diag()).sqrt()).relu().sqrt()

    @cached_property
    def best_count(self) -> int:
        """The number that scores best, or a higher one whose groups are all unlike each other."""
        tried = {count: self.partition(count) for count in counts_to_try(self.size)}
        best = max(tried, key=lambda count: tried[count].score)
        finer = (n for n in tried if n > best > 1 and self._gap(tried[n].labels) > self._average)
        return max(finer, default=best)

    def partition(self, count: int) -> Partition:
        """The cut whose average group fits best. It scores by its points' fit and its tightness."""
        if count == 1:  # a scattered set is no single group: its mean is short
            length = float((1 - self._average / self._unrelated).sqrt().nan_to_num())
            return Partition(torch.zeros(self.size, dtype=torch.long), min(UNDIVIDED, length))
        cuts = (cut(tree, count) for tree in self._trees)
        labels = max(cuts, key=lambda labels: float(self._fits(labels).mean()))
        score = self._fits(labels)[labels].mean() + tightness(self._squared, labels)
        return Partition(labels, float(score - (1 / labels.bincount()).mean()))  # tiny is tight

    @cached_property
    def _trees(self) -> list[np.ndarray]:
        """Ward's method parts near kinds best, but would halve a large group to spare a small one.

        Average linkage does not.
        """
        return [linkage(F.normalize(self._averaged), "ward"), linkage(self._points, "average")]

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


def counts_to_try(size: int) -> range:
    return range(1, min(max(1, size // 2), MOST_CHOSEN) + 1)


def mutual_ranks(squared: Tensor) -> Tensor:
    """[N, N]: the mean of two points' places on each other's lists of neighbours."""
    ranks = squared.argsort(stable=True).argsort()
    return (ranks + ranks.T).double() / 2


def tightness(squared: Tensor, labels: Tensor) -> Tensor:
    """Up to 1: by what share the mean squared distance is less within groups than between them."""
    apart = labels[:, None] != labels
    return 1 - squared[(~apart).triu(1)].mean().nan_to_num() / squared[apart].mean()


def linkage(points: Tensor, method: Literal["ward", "average"]) -> np.ndarray:
    return scipy.cluster.hierarchy.linkage(F.pdist(points).numpy(), method)


def cut(tree: np.ndarray, count: int) -> Tensor:
    """Exactly `count` groups. Merges are ranked by their order, because heights may tie."""
    order = np.arange(len(tree), dtype=float)
    labels = scipy.cluster.hierarchy.fcluster(tree, len(tree) - count, "monocrit", monocrit=order)
    return torch.from_numpy(labels).long() - 1
