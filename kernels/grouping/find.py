"""Grouping from end to end: pictures in, groups out."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from ..concepts.concept import Role, Source, numbered_name
from ..errors import UserError
from ..features import Extractor, Loadable
from ..limits import PICTURES
from ..pictures import Pictures
from ..progress import Observer, unobserved
from .by_folders import (
    LEFT_OUT,
    LOOSE,
    as_sorted,
    copies_among,
    folder_groups,
    free_number,
    looks_of,
    needs_features,
    sorting_of,
    with_loose,
)
from .duplicates import find_duplicates
from .features import NO_STORE, SMALL, Describer, Entry, FeatureStore, stacked
from .groups import Group, Groups, even_shares
from .parts import cut_scenes, part_masks
from .settings import GroupSettings
from .space import Assignment
from .wholes import assign_wholes, kinds_of, points_of


class _NoNetwork:
    """Stands for an extractor where only the small copies of the pictures are wanted."""

    def __init__(self) -> None:
        self.network, self.device = Extractor(), torch.device("cpu")
        self.network.name, self.network.size = "", 0

    def loaded(self) -> nullcontext[Extractor]:
        return nullcontext(self.network)


@torch.inference_mode(False)  # training takes the result
def find_groups(
    pictures: Pictures,
    features: Loadable[Extractor] | None,
    settings: GroupSettings,
    store: FeatureStore = NO_STORE,
    observe: Observer = unobserved,
) -> Groups:
    """The same pictures in the same order always give the same groups.

    Pictures that are all sorted into folders need no `features`: `needs_features` tells.
    """
    PICTURES.check(len(pictures), "The set")
    if not len(pictures):
        raise UserError("There are no pictures. Add some.")
    if features is None and needs_features(pictures.names, settings):
        raise UserError("These pictures cannot be grouped without `features`. Give those.")
    describer = Describer(features or _NoNetwork(), store, settings.in_grey)
    by_content = _parts if settings.find == "parts" else _wholes
    find = _by_folders if sorting_of(pictures.names, settings) else by_content
    found = find(pictures, describer, settings, observe)
    return replace(found, settings=settings, extractor=describer.features.network.name)


def _wholes(
    pictures: Pictures, describer: Describer, settings: GroupSettings, observe: Observer
) -> Groups:
    kinds = kinds_of(settings.roles)
    entries = describer.describe(pictures, [*SMALL, *kinds], observe)
    ungrouped, counts_as = _ungrouped(pictures, entries, points_of(entries, settings.roles[0]))
    originals = {index: row for row, index in enumerate(dict.fromkeys(counts_as.tolist()))}
    rows = torch.tensor([originals[index] for index in counts_as.tolist()])
    found = assign_wholes([entries[index] for index in originals], describer.blank(kinds), settings)
    roles = [role for role, own in zip(settings.roles, found, strict=True) for _ in own.soft.T]
    points = {role: points_of(entries, role) for role in settings.roles}
    return replace(_assigned(ungrouped, _numbered(roles), found, rows), points=points)


def _by_folders(
    pictures: Pictures, describer: Describer, settings: GroupSettings, observe: Observer
) -> Groups:
    groups, labels = folder_groups(sorting_of(pictures.names, settings), settings.roles[0])
    small = Describer(_NoNetwork(), describer.store, False).describe(pictures, SMALL, observe)
    found, points = [as_sorted(labels)], {}
    if needs_features(pictures.names, settings):
        kinds = kinds_of(settings.roles)
        keys = describer.keys(pictures, [*SMALL, *kinds])
        used = {index: key for index, key in keys.items() if labels[index] != LEFT_OUT}
        entries = describer.describe(pictures, [*SMALL, *kinds], observe, used)
        found = [with_loose(labels, entries, describer.blank(kinds), settings.roles[0])]
        rows = (labels != LEFT_OUT).cumsum(0) - 1  # any will do for those that are left out
        points = {role: points_of(entries, role)[rows] for role in settings.roles}
        if len(settings.roles) > 1:
            found.append(looks_of(labels, found[0].labels >= 0, entries, settings.looks))
            for _ in found[1].soft.T:
                groups.append(Group(free_number({g.name for g in groups}, len(groups)), "look"))
    placed = found[0].labels.where(labels != LEFT_OUT, LEFT_OUT)
    alone = _alone(pictures, small, copies_among(stacked(small, "miniature"), placed))
    grouped, confirmed = _assigned(alone, groups, found, torch.arange(len(labels))), labels != LOOSE
    doubtful = grouped.doubtful & ~confirmed
    return replace(grouped, confirmed=confirmed, doubtful=doubtful, points=points)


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
        soft_assignment=even_shares(members),
        masks=masks,
    )


def _ungrouped(
    pictures: Pictures, entries: Sequence[Entry], points: Tensor
) -> tuple[Groups, Tensor]:
    """The pictures and their near-duplicates, and the picture [N] that each one counts as."""
    looks = stacked(entries, "statistics") if "statistics" in entries[0] else None
    alone = _alone(pictures, entries, find_duplicates(stacked(entries, "miniature"), points, looks))
    return alone, torch.tensor([alone.duplicates.get(n, n) for n in range(len(entries))])


def _alone(pictures: Pictures, entries: Sequence[Entry], copies: Mapping[int, int]) -> Groups:
    """In no groups yet. Of each picture's `copies`, the best is taken for the original."""
    count, alike = len(entries), dict[int, list[int]]()
    for copy, first in copies.items():
        alike.setdefault(first, [first]).append(copy)
    best = {first: max(own, key=pictures.fidelity) for first, own in alike.items()}
    pairs = ((copy, best[first]) for first, own in alike.items() for copy in own)
    return Groups(
        groups=(),
        sources=tuple(
            Source(name, entry["thumbnail"], float(entry["aspect"]))
            for name, entry in zip(pictures.names, entries, strict=True)
        ),
        members=torch.zeros(count, 0, dtype=torch.bool),
        soft_assignment=torch.zeros(count, 0),
        doubtful=torch.zeros(count, dtype=torch.bool),
        confirmed=torch.zeros(count, dtype=torch.bool),
        duplicates={copy: original for copy, original in sorted(pairs) if copy != original},
        masks=None,
        pictures=pictures,
    )


def _assigned(
    alone: Groups, groups: Sequence[Group], found: Sequence[Assignment], rows: Tensor
) -> Groups:
    """`found` has one for each role, and `rows` [N] says where each picture is in them."""
    return replace(
        alone,
        groups=tuple(groups),
        members=torch.cat([own.members for own in found], dim=1)[rows],
        soft_assignment=torch.cat([own.soft for own in found], dim=1)[rows],
        doubtful=torch.stack([own.doubtful for own in found]).any(0)[rows],
    )


def _numbered(roles: Sequence[Role]) -> tuple[Group, ...]:
    return tuple(Group(numbered_name(index), role) for index, role in enumerate(roles))
