"""Groups that someone has made, and that no model is to correct."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..concepts.concept import numbered_name, rivals_among
from ..concepts.sources import read_sources
from ..errors import UserError
from ..limits import CONCEPTS
from ..pictures import Pictures
from ..progress import Observer, unobserved
from .groups import Group, Groups, even_shares


def confirmed_groups(
    pictures: Pictures,
    members: Tensor,
    groups: Sequence[Group] = (),
    masks: Tensor | None = None,
    observe: Observer = unobserved,
) -> Groups:
    """From `members` [N, K]. Without `groups` they are numbered subjects, or with masks parts."""
    members, count = members.bool(), members.shape[1]
    CONCEPTS.check(count, "The set")
    groups = groups or [
        Group(numbered_name(k), "subject" if masks is None else "part") for k in range(count)
    ]
    if not count or len({group.name for group in groups}) != count or len(members) != len(pictures):
        raise UserError("Give at least one group, each with a name of its own and its pictures.")
    if empty := [group.name for group, own in zip(groups, members.T, strict=True) if not own.any()]:
        raise UserError(f"The group '{empty[0]}' has no pictures. Give it some, or leave it out.")
    soft = members.float()
    for role in rivals_among([group.role for group in groups]):
        counts = members[:, role].sum(1)
        if masks is None and counts.max() > 1:
            name, kind = pictures.names[int(counts.argmax())], groups[role[0]].role
            raise UserError(f"'{name}' is in more than one {kind}'s group. Keep it in one.")
        soft[:, role] = even_shares(members[:, role])
    sources, everyone = read_sources(pictures, observe), torch.ones(len(pictures), dtype=torch.bool)
    return Groups(tuple(groups), sources, members, soft, ~everyone, everyone, {}, masks, pictures)
