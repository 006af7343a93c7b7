"""Group whole pictures by subject, by look or by both, and share the groups out between the two."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..concepts.concept import Role
from ..errors import UserError
from .features import Entry, Kind, stacked
from .looks import look_points
from .settings import GroupSettings
from .space import Assignment, Blank, FeatureSpace

KINDS: Mapping[Role, tuple[Kind, ...]] = {"subject": ("subject",), "look": ("statistics", "style")}


def kinds_of(roles: Sequence[Role]) -> list[Kind]:
    return [kind for role in roles for kind in KINDS[role]]


def points_of(entries: Sequence[Entry], role: Role, among: Sequence[Entry] = ()) -> Tensor:
    """[N, F]. `among` is the set, where the entries are not that."""
    if role != "look":
        return stacked(entries, "subject")
    of_set = stacked(among or entries, "style")
    return look_points(stacked(entries, "statistics"), stacked(entries, "style"), of_set)


def blank_of(entry: Entry | None, role: Role, among: Sequence[Entry] = ()) -> Blank | None:
    """A pale or grey look, such as a pencil's, lies near an empty picture and is no junk."""
    if entry is None:
        return None
    (point,) = points_of([entry], role, among)
    return Blank(point, least=0) if role == "look" else Blank(point)


def assign_wholes(
    entries: Sequence[Entry], blank: Entry | None, settings: GroupSettings
) -> list[Assignment]:
    """One for each role. The first role says which are strays, and they have no other."""
    points = [points_of(entries, role) for role in settings.roles]
    role = settings.roles[0]
    first = FeatureSpace(points[0], blank_of(blank, role, entries), role=role)
    if len(points) == 1:
        return [first.assign(_possible(settings.num_groups, first, role))]
    second = FeatureSpace(points[1], role="look")
    subjects, looks = share_out(first, second, settings.num_groups, settings.looks)
    by_subject = first.assign(_possible(subjects, first, "subject"))
    placed = by_subject.labels >= 0
    second = FeatureSpace(points[1], counted=placed, role="look")
    by_look = second.assign(_possible(looks, second, "look"))
    labels, doubtful = by_look.labels.where(placed, -1), by_look.doubtful & placed
    return [by_subject, Assignment(labels, by_look.soft, doubtful)]


def share_out(
    subjects: FeatureSpace, looks: FeatureSpace, count: int, of_looks: int
) -> tuple[int, int]:
    """How many of `count` groups are subjects, and how many are looks. 0 is left to be chosen."""
    if count and not of_looks:
        shares = range(max(1, count - subjects.different), min(count - 1, looks.different) + 1)
        scores = torch.tensor([subjects.score(count - n) + looks.score(n) for n in shares])
        of_looks = shares[scores.argmax()] if shares else looks.different
    return count and count - of_looks, of_looks


def _possible(count: int, space: FeatureSpace, role: Role) -> int:
    if count > space.different:
        raise UserError(
            f"The pictures show at most {space.different} {role}{'s' * (space.different > 1)}, as "
            f"copies count once, so they cannot make {count}. Ask for fewer, or add pictures."
        )
    return count
