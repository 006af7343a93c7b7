"""Grouping from end to end: pictures in, groups out."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..concepts.concept import Role, Source, numbered_name
from ..errors import UserError
from ..features import Extractor, Loadable
from ..limits import PICTURES
from ..pictures import Pictures
from ..progress import Observer, unobserved
from .duplicates import find_duplicates
from .features import NO_STORE, SMALL, Describer, Entry, FeatureStore, stacked
from .groups import Group, Groups
from .parts import cut_scenes, part_masks
from .settings import GroupSettings
from .wholes import KINDS, assign_wholes, points_of


@torch.inference_mode(False)  # training takes the result
def find_groups(
    pictures: Pictures,
    features: Loadable[Extractor],
    settings: GroupSettings,
    store: FeatureStore = NO_STORE,
    observe: Observer = unobserved,
) -> Groups:
    """The same pictures in the same order always give the same groups."""
    PICTURES.check(len(pictures), "The set")
    if not len(pictures):
        raise UserError("There are no pictures. Add some.")
    describer = Describer(features, store, settings.in_grey)
    find = _parts if settings.find == "parts" else _wholes
    found = find(pictures, describer, settings, observe)
    return replace(found, settings=settings, extractor=features.network.name)


def _wholes(
    pictures: Pictures, describer: Describer, settings: GroupSettings, observe: Observer
) -> Groups:
    kinds = [kind for role in settings.roles for kind in KINDS[role]]
    entries = describer.describe(pictures, [*SMALL, *kinds], observe)
    ungrouped, counts_as = _ungrouped(pictures, entries, points_of(entries, settings.roles[0]))
    originals, rows = counts_as.unique(return_inverse=True)
    found = assign_wholes([entries[index] for index in originals], describer.blank(kinds), settings)
    roles = [role for role, own in zip(settings.roles, found, strict=True) for _ in own.soft.T]
    return replace(
        ungrouped,
        groups=_numbered(roles),
        members=torch.cat([own.members for own in found], dim=1)[rows],
        soft_assignment=torch.cat([own.soft for own in found], dim=1)[rows],
        doubtful=torch.stack([own.doubtful for own in found]).any(0)[rows],
    )


def _parts(
    pictures: Pictures, describer: Describer, settings: GroupSettings, observe: Observer
) -> Groups:
    scenes = cut_scenes(pictures, describer, observe)
    points = torch.stack([scene.point for scene in scenes])
    ungrouped, counts_as = _ungrouped(pictures, [scene.small for scene in scenes], points)
    counted = counts_as == torch.arange(len(scenes))
    masks = part_masks(scenes, counted, describer.blank(["subject"]), settings.num_groups)
    members = masks.amax((2, 3)) > 0
    return replace(
        ungrouped,
        groups=_numbered(settings.roles * members.shape[1]),
        members=members,
        soft_assignment=F.normalize((members | ~members.any(1, keepdim=True)).float(), p=1),
        masks=masks,
    )


def _ungrouped(
    pictures: Pictures, entries: Sequence[Entry], points: Tensor
) -> tuple[Groups, Tensor]:
    """The pictures and their near-duplicates, and the picture [N] that each one counts as."""
    looks = stacked(entries, "statistics") if "statistics" in entries[0] else None
    count, duplicates = len(entries), find_duplicates(stacked(entries, "miniature"), points, looks)
    ungrouped = Groups(
        groups=(),
        sources=tuple(
            Source(name, entry["thumbnail"], float(entry["aspect"]))
            for name, entry in zip(pictures.names, entries, strict=True)
        ),
        members=torch.zeros(count, 0, dtype=torch.bool),
        soft_assignment=torch.zeros(count, 0),
        doubtful=torch.zeros(count, dtype=torch.bool),
        confirmed=torch.zeros(count, dtype=torch.bool),
        duplicates=duplicates,
        masks=None,
        pictures=pictures,
        previews=tuple(entry["preview"] for entry in entries),
    )
    return ungrouped, torch.tensor([duplicates.get(index, index) for index in range(count)])


def _numbered(roles: Sequence[Role]) -> tuple[Group, ...]:
    return tuple(Group(numbered_name(index), role) for index, role in enumerate(roles))
