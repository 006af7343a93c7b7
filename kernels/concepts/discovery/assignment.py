"""Which pictures train which concepts, as far as that is known before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...grouping import Group, Groups
from ..concept import Concept, Role, Source, rivals_among


@dataclass(frozen=True, eq=False)
class Assignment:
    """Of N pictures to K concepts."""

    starts: Sequence[Group] | Sequence[Concept]  # groups for new concepts, or those that go on
    sources: tuple[Source, ...]
    members: Tensor  # bool [N, K]; none for a stray, or for a picture that has yet to be placed
    candidates: Tensor  # bool [N, K]: what the model is to choose among; none for a sure picture
    masks: Tensor | None = None  # of parts, over the whole picture: uint8 [N, K, h, w]
    training: Mapping[str, Tensor] = field(default_factory=dict)  # where the concepts stopped

    @property
    def roles(self) -> list[Role]:
        return [start.role for start in self.starts]


def by_groups(groups: Groups) -> Assignment:
    """Every picture trains its groups. One that is in doubt may yet move to a near one."""
    asked = groups.doubtful & ~groups.confirmed & groups.members.any(1) & (groups.masks is None)
    candidates = (groups.members | _near(groups)) & asked[:, None]
    return Assignment(groups.groups, groups.sources, groups.members, candidates, groups.masks)


def all_to_all(
    starts: Sequence[Group] | Sequence[Concept], sources: tuple[Source, ...]
) -> Assignment:
    """For the paper's method, which knows nothing beforehand and learns the weights."""
    members = torch.ones(len(sources), len(starts), dtype=torch.bool)
    return Assignment(starts, sources, members, ~members)


def _near(groups: Groups) -> Tensor:
    """bool [N, K]: in each role, the best other group, and any with more than an even share."""
    near = torch.zeros_like(groups.members)
    for role in rivals_among(groups.roles):
        others = groups.soft_assignment[:, role].masked_fill(groups.members[:, role], -1)
        near[:, role] = (others > 1 / len(role)).scatter(1, others.argmax(1, keepdim=True), True)
    return near
