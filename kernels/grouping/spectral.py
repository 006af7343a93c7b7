"""Split points into groups by who is near to whom, and not by how far apart the groups lie.

Looks need this. Some lie many times farther apart than others, as a sketch does from two tints, and
a silhouette is then best with the near ones merged. Subjects all lie about equally far apart.
"""

import math
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .clusters import Partition, counts_to_try, cut, linkage, mutual_ranks, tightness

REACH = 5  # places on a list of neighbours: about the smallest group that is worth training on
UNDIVIDED = 0.28  # the score of one group; most splits of a single class of photos stay below it
_TINY = torch.finfo(torch.float32).eps


class SpectralClustering:
    """As `Clustering`, but its scores are on a scale of their own."""

    def __init__(self, points: Tensor, unrelated: float = math.inf) -> None:
        self.size, self._points, self._unrelated = len(points), points.double(), unrelated
        self._squared = torch.cdist(self._points, self._points).square_()
        self._ranks = mutual_ranks(self._squared)

    @cached_property
    def best_count(self) -> int:
        return max(counts_to_try(self.size), key=lambda count: self.partition(count).score)

    def partition(self, count: int) -> Partition:
        """The spectral cut suits groups of a size, and average linkage suits the others."""
        if count == 1:  # a scattered set is no single group
            score = min(UNDIVIDED, float(1 - self._squared.mean() / self._unrelated))
            return Partition(torch.zeros(self.size, dtype=torch.long), score)
        cuts = [cut(self._tree, count)]
        if 2 * count <= self.size:  # or some must stand alone, and only the most alike are joined
            cuts.insert(0, cut(linkage(F.normalize(self._embedding[:, -count:]), "ward"), count))
        fit, labels = max(((self._fit(own), own) for own in cuts), key=lambda pair: pair[0])
        return Partition(labels, fit - float((1 / labels.bincount()).mean()))  # tiny groups fit

    @cached_property
    def _tree(self) -> np.ndarray:
        return linkage(self._points, "average")

    @cached_property
    def _embedding(self) -> Tensor:
        """[N, N], with the leading eigenvectors last (Ng, Jordan and Weiss, 2001)."""
        similarity = 1 - self._squared / _others(self._squared).mean()
        affinity = (-self._ranks / REACH).exp() * similarity.clamp(min=_TINY)
        scale = affinity.fill_diagonal_(0).sum(1).rsqrt()
        vectors: Tensor = torch.linalg.eigh(scale[:, None] * affinity * scale).eigenvectors
        return vectors

    def _fit(self, labels: Tensor) -> float:
        """Up to 1: how far each point's group is just its neighbours, and how tight groups are."""
        reach = self.size / (int(labels.max()) + 1) / 2
        both = _others(labels[:, None] == labels).double(), _others((-self._ranks / reach).exp())
        mates, near = (each - each.mean(1, keepdim=True) for each in both)
        return float(F.cosine_similarity(mates, near).mean() + tightness(self._squared, labels)) / 2


def _others(matrix: Tensor) -> Tensor:
    """[N, N - 1], without the diagonal."""
    size = len(matrix)
    return matrix.flatten()[1:].view(size - 1, size + 1)[:, :-1].reshape(size, size - 1)
