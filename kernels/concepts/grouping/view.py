"""One way of seeing the pictures, by subject or by look, and the groups that it falls into."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..concept import Role
from .affinity import FAINT, similarities, squared_distances
from .partitions import Partition, Splitter
from .strays import trimmed, typicality

SAMPLE = 400  # so many pictures are clustered, and any others join the closest group
MOST_CHOSEN = 50  # groups, unless the user asks for more
COPY = 1e-8  # a squared distance that rounding could explain, between points of length 1
LONELY = 0.2  # a stray's best match, as a share of the usual best match
MISFIT = 0.3  # or its likeness to its group, as a share of what is usual there
CROWD = 8  # among fewer pictures, nothing is usual and so none is a stray
VOTERS = 3  # the nearest members of a group, who say how close a picture is to it
TEMPERATURE, DOUBT = 0.12, 0.01  # fitted so that closeness is a probability


@dataclass(frozen=True)
class Grouping:
    """One view of N pictures, in K groups of which none is empty."""

    role: Role
    groups: Tensor  # long [N]; -1 for a stray picture
    closeness: Tensor  # [N, K], rows sum to 1: each picture's membership, judged by the others
    typicality: Tensor  # [N, K], up to 1: how good an example of each group a picture would be
    favourites: Tensor | None = None  # long [K]: the column of an opinion that each is highest in

    @property
    def members(self) -> Tensor:
        """[N, K], with 1 for each picture's group."""
        return (self.groups[:, None] == torch.arange(self.closeness.shape[1])).float()


class View:
    """Pictures as points [N, F]. Copies count once, so that they cannot make a group."""

    def __init__(self, role: Role, points: Tensor, most: int = 0) -> None:
        """`most` is the largest number of groups that will be asked for."""
        self.role, self.points = role, points
        sample = _shuffled(len(points))[: max(SAMPLE, 3 * most)].sort().values
        squared = squared_distances(points, points[sample])
        same = squared <= COPY * points[sample].square().sum(1).max()
        first = ~same[sample].tril(-1).any(1)
        self._same, self._known = same[:, first], sample[first]  # [N, M] and [M]
        self._similarity = similarities(squared[:, first], self._known)
        best = self._similarity.masked_fill(self._same, -torch.inf).amax(1).clamp(min=FAINT)
        self._usual_best = best[self._known].median()
        self._lonely = best < LONELY * self._usual_best
        self.answers: Tensor | None = None  # [N, S]: those of a second opinion that agrees
        self._cores: dict[int, tuple[Tensor, Tensor]] = {}
        self._splitters: dict[int, Splitter] = {}
        self._partitions: dict[int, Partition] = {}

    @property
    def different(self) -> int:
        """The most groups that there can be."""
        return len(self._known)

    def best_count(self) -> int:
        if self.different < 6 and (self._same.sum(0) > 1).all():
            return self.different  # nothing but a few pictures, each repeated
        most = min(int(self._members(1).sum()) // 2, MOST_CHOSEN)
        return max(range(1, most + 1), key=lambda count: self.partition(count).score, default=1)

    def grouping(self, count: int) -> Grouping:
        """Groups are numbered in the order of their first pictures."""
        members, labels = self._core(count)
        votes = self._votes(members, labels, count)
        chances = (votes / (TEMPERATURE * self._usual_best)).softmax(1)
        closeness = (1 - DOUBT) * chances + DOUBT / count
        groups = closeness.argmax(1).masked_fill(self._lonely, -1)
        pictures, originals = self._same[:, members].nonzero().T
        groups[pictures] = labels[originals]
        groups[self._known[members]] = labels
        if len(labels) >= max(CROWD, 3 * count):
            groups[self._misfits(members, labels, groups)] = -1
        order = (groups[:, None] == torch.arange(count)).int().argmax(0).argsort()
        renumbered = order.argsort()[groups].where(groups >= 0, -1)
        typical = typicality(votes, self._known[members], labels)[:, order].float()
        found = Grouping(self.role, renumbered, closeness[:, order].float(), typical)
        if self.answers is None or count > self.answers.shape[1]:  # not a column for each group
            return found
        return replace(found, favourites=((found.members * typical).T @ self.answers).argmax(1))

    def partition(self, count: int) -> Partition:
        """Of the pictures that are clustered."""
        if count not in self._partitions:
            members = self._members(count)
            if (size := int(members.sum())) not in self._splitters:
                self._splitters[size] = Splitter(self._among(members))
            self._partitions[count] = self._splitters[size].split(count)
        return self._partitions[count]

    def in_sampling_order(self, count: int) -> Tensor:
        """The different pictures: two of each group, the others at random, and then the strays."""
        pictures = self._known[_shuffled(self.different)]
        groups = self.grouping(count).groups[pictures]
        turns = (groups[:, None] == groups).tril(-1).sum(1).clamp(max=2)
        return pictures[turns.masked_fill(groups < 0, 3).argsort(stable=True)]

    def spread(self, values: Tensor, pictures: Tensor) -> Tensor:
        """From values [P, F] of some different pictures to all [N, F], by the nearest of those."""
        columns = torch.searchsorted(self._known, pictures)
        same, similarity = self._same[:, columns].float(), self._similarity[:, columns]
        nearest = torch.zeros_like(same).scatter(1, similarity.topk(VOTERS).indices, 1)
        return F.normalize(same.where(same.any(1, keepdim=True), nearest), p=1) @ values

    def _members(self, count: int) -> Tensor:
        """bool [M]: the pictures to cluster. Strays are left out while others fill the groups."""
        usual = ~self._lonely[self._known]
        return usual | (usual.sum() < max(CROWD, 2 * count))

    def _among(self, members: Tensor) -> Tensor:
        return self._similarity[self._known][members][:, members]

    def _core(self, count: int) -> tuple[Tensor, Tensor]:
        """The pictures that define the groups, as bool [M], and the group of each."""
        if count not in self._cores:
            members = self._members(count)
            labels = trimmed(self._among(members), self.partition(count).groups)
            self._cores[count] = members.masked_scatter(members, labels >= 0), labels[labels >= 0]
        return self._cores[count]

    def _to_others(self, members: Tensor, labels: Tensor) -> Tensor:
        """Similarities [N, members], NaN for a picture's own unless it is alone in its group."""
        own = self._same[:, members] & (labels.bincount()[labels] > 1)
        return self._similarity[:, members].masked_fill(own, torch.nan)

    def _votes(self, members: Tensor, labels: Tensor, count: int) -> Tensor:
        """[N, K]: each picture's similarity to the nearest members of each group."""
        unlike = -self._to_others(members, labels)  # NaN sorts last
        nearest = [unlike[:, labels == group].sort().values[:, :VOTERS] for group in range(count)]
        return torch.stack([-each.nanmean(1) for each in nearest], dim=1).nan_to_num(1.0)

    def _misfits(self, members: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
        """bool [N]: those far less like their group than its members are. Half always stay."""
        in_group = self._to_others(members, labels).where(groups[:, None] == labels, torch.nan)
        fit = in_group.nanmean(1)
        fits = fit[self._known[members]]
        medians = torch.stack([fits[labels == group].median() for group in labels.unique()])
        usual = medians.minimum(fits.median())[groups]
        return fit < usual.minimum(MISFIT * usual)


def _shuffled(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))
