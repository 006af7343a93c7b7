"""Pictures as points in one feature space, and the groups that they fall into."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..rng import generator_for
from .clusters import Clustering
from .neighbours import NEIGHBOURS, squared_distances, to_nearest
from .outliers import LEAST_GAIN, outliers

SAMPLE = 600  # points are clustered, and others join the nearest group; two for the most groups
MARGIN = 0.1  # over the rival: half of the misplaced photos have less, and 1% of clear ones


class Assignment(NamedTuple):
    """N points in K groups."""

    labels: Tensor  # long [N]; -1 for a stray
    soft: Tensor  # [N, K], with rows that sum to 1
    doubtful: Tensor  # bool [N]

    @property
    def members(self) -> Tensor:
        """bool [N, K]."""
        return self.labels[:, None] == torch.arange(self.soft.shape[1])


def place(points: Tensor, known: Tensor, labels: Tensor, blank: Tensor | None = None) -> Assignment:
    """Put points [N, F] into the groups of the `known` [M, F], whose `labels` [M] are 0 to K - 1.

    Each goes by its nearest members, whatever the other points are. Known points with the label -1
    take no part. Without `blank` [F], the point of an empty picture, none is a stray.
    """
    known, labels = known[labels >= 0], labels[labels >= 0]
    groups = [labels == group for group in range(int(labels.max()) + 1)]
    squared = squared_distances(points, known)
    to_groups = torch.stack([to_nearest(squared[:, own]) for own in groups], dim=1)
    to_own, found = to_groups.min(1)
    if blank is not None:
        among = squared_distances(known, known).fill_diagonal_(torch.nan)
        among = to_nearest(among.masked_fill_(labels[:, None] != labels, torch.nan))
        usual = (1 - among / squared_distances(known, blank[None])[:, 0]).nanmedian().nan_to_num(0)
        found[1 - to_own / squared_distances(points, blank[None])[:, 0] < LEAST_GAIN * usual] = -1
    doubtful = ((to_groups < (1 + MARGIN) * to_own[:, None]).sum(1) > 1) & (found >= 0)
    odds = (to_own[:, None] / to_groups).nan_to_num(1) ** (2 / MARGIN)
    return Assignment(found, F.normalize(odds, p=1).float(), doubtful)


class FeatureSpace:
    """Points [N, F]. Without `blank` [F], the point of an empty picture, none is a stray.

    Only those that are `counted` [N] shape the groups.
    """

    def __init__(
        self, points: Tensor, blank: Tensor | None = None, counted: Tensor | None = None
    ) -> None:
        rows = torch.arange(len(points))[slice(None) if counted is None else counted]
        order = rows[torch.randperm(len(rows), generator=generator_for("sample"))]
        sample = order[:SAMPLE].sort().values
        squared = squared_distances(points, points[sample])
        rounding = torch.finfo(points.dtype).eps * points.square().sum(1).max()
        same = squared <= rounding
        first = ~same[sample].tril(-1).any(1)  # equal points cannot be in different groups
        self._sample, self._same = sample[first], same[:, first]  # [M] and [N, M]
        self._all_recur = bool((self._same[rows].sum(0) > 1).all())
        self._squared = squared[:, first].masked_fill_(self._same, 0)
        self._to_blank = None if blank is None else squared_distances(points, blank[None])[:, 0]
        self._clusterings: dict[bytes, Clustering] = {}

    @property
    def different(self) -> int:
        """The most groups that there can be."""
        return len(self._sample)

    def score(self, count: int) -> float:
        """How well so many groups fit."""
        return self._clustering(self._without_strays(self._as_one(), count)).partition(count).score

    def assign(self, count: int = 0) -> Assignment:
        """0 chooses the number. Strays are left out of the whole set, and then of its groups."""
        if not count and self.different < 2 * NEIGHBOURS and self._all_recur:
            count = self.different  # a few things that are always the same, as sprites are
        labels = self._as_one()
        for _ in ("set", "groups"):
            kept = self._without_strays(labels, count)
            clustering = self._clustering(kept)
            found = clustering.partition(count or clustering.best_count()).labels
            labels = torch.full_like(labels, -1).masked_scatter(kept, found)
        return self._assignment(labels)

    def _as_one(self) -> Tensor:
        return torch.zeros(self.different, dtype=torch.long)

    def _clustering(self, kept: Tensor) -> Clustering:
        if (key := kept.numpy().tobytes()) not in self._clusterings:
            rows = self._sample[kept]
            unrelated = math.inf if self._to_blank is None else float(self._to_blank[rows].mean())
            self._clusterings[key] = Clustering(self._squared[rows][:, kept], unrelated)
        return self._clusterings[key]

    def _to_groups(self, labels: Tensor) -> Tensor:
        """[N, K]: how far each point is from the nearest other members of each group."""
        to_others = self._squared.masked_fill(self._same, torch.nan)
        groups = range(int(labels.max()) + 1)
        return torch.stack([to_nearest(to_others[:, labels == group]) for group in groups], dim=1)

    def _strays(self, to_groups: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        if self._to_blank is None:
            return torch.zeros_like(labels, dtype=torch.bool)
        return outliers(to_groups[rows, labels], self._to_blank[rows])

    def _without_strays(self, labels: Tensor, count: int) -> Tensor:
        """bool [M]. Strays stay in where the groups that were asked for would lack a pair each."""
        kept = (labels >= 0) & ~self._strays(self._to_groups(labels), labels, self._sample)
        return kept if kept.sum() >= 2 * max(count, 1) else labels >= 0

    def _assignment(self, of_sample: Tensor) -> Assignment:
        to_groups = self._to_groups(of_sample).nan_to_num(0)  # alone in its group, it is the group
        labels = to_groups.argmin(1)
        labels[self._strays(to_groups, labels, torch.arange(len(labels)))] = -1
        points, sampled = self._same.nonzero().T
        labels[points] = of_sample[sampled]
        labels[self._sample] = of_sample

        own = labels[:, None] == torch.arange(to_groups.shape[1])
        order = own.int().argmax(0).argsort()
        own, to_groups = own[:, order], to_groups[:, order]
        to_rival = to_groups.masked_fill(own, torch.inf).amin(1)
        doubtful = (to_rival < (1 + MARGIN) * (to_groups * own).sum(1)) & own.any(1)
        odds = (to_groups.amin(1, keepdim=True) / to_groups).nan_to_num(1) ** (2 / MARGIN)
        labels = own.int().argmax(1).where(own.any(1), -1)
        return Assignment(labels, F.normalize(odds, p=1).float(), doubtful)
