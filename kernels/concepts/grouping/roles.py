"""Group pictures by subject, by look, or by both, and share the concepts out between the two."""

import math
from collections.abc import Sequence

from torch import Tensor

from ...errors import UserError
from ...features import Extractor, Loadable, extract
from ...progress import Observer, unobserved
from ..concept import Role
from .looks import look_points
from .opinion import Opinion, reconsidered
from .view import Grouping, View


def group_pictures(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    roles: Sequence[Role],
    count: int,
    looks: int = 0,
    observe: Observer = unobserved,
    opinion: Opinion | None = None,
) -> list[Grouping]:
    """One grouping for each role, with `count` groups in all, of which `looks` are looks.

    A `count` of 0 chooses the number, and `looks` of 0 the split. One role ignores `looks`.
    The `opinion` is on subjects.
    """
    _check(len(pictures), len(roles), count)
    views = [
        View(role, _points(features, pictures, role, observe), count or looks) for role in roles
    ]
    counts = share_out(views, count, looks)
    if "subject" in roles:
        index = roles.index("subject")
        views[index] = reconsidered(views[index], counts[index], pictures.__getitem__, opinion)
        counts = share_out(views, count, looks)
    return [view.grouping(count) for view, count in zip(views, counts, strict=True)]


def share_out(views: Sequence[View], count: int, looks: int = 0) -> list[int]:
    """How many groups each of one or two views gets."""
    if len(views) == 1:
        options = [[count or views[0].best_count()]]
    elif count:
        shares = [looks] if looks else range(1, count)
        options = [[n if view.role == "look" else count - n for view in views] for n in shares]
    else:
        options = [
            [looks if looks and view.role == "look" else view.best_count() for view in views]
        ]
    possible = [o for o in options if all(n <= v.different for v, n in zip(views, o, strict=True))]
    if not possible:
        shown = " and ".join(f"{v.different} {v.role}{'s' * (v.different > 1)}" for v in views)
        raise UserError(
            f"The pictures show at most {shown}, as copies count once. Ask for fewer concepts, "
            "or add pictures that differ."
        )

    def unexplained(option: list[int]) -> float:
        """A product, so that the view with the clearer groups has the greater say."""
        partitions = map(View.partition, views, option)
        return math.prod(1.001 - partition.clarity for partition in partitions)

    return min(possible, key=unexplained)


def _check(pictures: int, roles: int, count: int) -> None:
    if not pictures:
        raise UserError("There are no pictures to group.")
    if count > roles * pictures:
        raise UserError(
            f"There are fewer pictures ({pictures}) than concepts ({count}). "
            "Ask for fewer concepts, or add pictures."
        )


def _points(
    features: Loadable[Extractor], pictures: Sequence[Tensor], role: Role, observe: Observer
) -> Tensor:
    if role == "look":
        return look_points(features, pictures, observe)
    return extract(features, pictures, observe=observe, method=features.network.subject)
