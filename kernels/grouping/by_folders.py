"""Take the user's folders as groups, and put the loose pictures into them."""

from collections import Counter
from collections.abc import Sequence
from itertools import count

import torch
from torch import Tensor

from ..concepts.concept import Role, numbered_name
from ..errors import UserError
from ..folder_names import Folder, folders_of, name_for
from ..limits import CONCEPTS
from ..pictures import resized
from .duplicates import SIDE, find_duplicates
from .features import Entry
from .groups import Group, even_shares
from .settings import GroupSettings
from .space import Assignment, FeatureSpace, place
from .wholes import blank_of, points_of

LOOSE, LEFT_OUT = -1, -2  # labels beside those of the groups


def sorting_of(names: Sequence[str], settings: GroupSettings) -> list[Folder | None]:
    """Each picture's folder, or None for a loose one. Empty if they are grouped by content."""
    if settings.by == "content" or settings.find == "parts":
        return []
    folders = folders_of(names, only_kohya=settings.by == "auto")
    if any(folder and folder.use == "group" for folder in folders):
        return folders
    if settings.by == "folders":
        raise UserError(
            "`by` is folders, but no picture is in a subfolder to train on. Choose the folder "
            "above the groups' own, wire `names` beside `images`, or set `by` to content."
        )
    return []


def needs_features(names: Sequence[str], settings: GroupSettings) -> bool:
    """Not where the folders say everything."""
    folders = sorting_of(names, settings)
    return not folders or None in folders or len(settings.roles) > 1


def folder_groups(folders: Sequence[Folder | None], role: Role) -> tuple[list[Group], Tensor]:
    """And the pictures' labels [N]. Folders with the same words are one group."""
    repeats: dict[str, Counter[int]] = {}
    for folder in folders:
        if folder and folder.use == "group":
            repeats.setdefault(folder.words, Counter())[folder.repeats] += 1
    CONCEPTS.check(len(repeats), "The folder")
    groups: list[Group] = []
    taken = {words for words in repeats if name_for(words) == words}
    for words, counts in repeats.items():
        name = name_for(words)
        if not name or (name != words and name in taken):
            name = free_number(taken, len(groups))
        taken.add(name)
        groups.append(Group(name, role, words=words, repeats=counts.most_common(1)[0][0]))
    index = {words: k for k, words in enumerate(repeats)}
    labels = [(index[f.words] if f.use == "group" else LEFT_OUT) if f else LOOSE for f in folders]
    return groups, torch.tensor(labels)


def free_number(taken: set[str], start: int) -> str:
    return next(name for name in map(numbered_name, count(start)) if name not in taken)


def copies_among(miniatures: Tensor, labels: Tensor) -> dict[int, int]:
    """Near-duplicates in one group, by pixels alone. What lies in two folders was meant to."""
    points, found = resized(miniatures / 255, SIDE // 4, SIDE // 4).flatten(1), {}
    for label in labels[labels != LEFT_OUT].unique():
        rows = (labels == label).nonzero().flatten()
        for copy, first in find_duplicates(miniatures[rows], points[rows]).items():
            found[int(rows[copy])] = int(rows[first])
    return found


def as_sorted(labels: Tensor) -> Assignment:
    """With every loose picture a stray."""
    own = labels[:, None] == torch.arange(int(labels.max()) + 1)
    return Assignment(labels.clamp(min=LOOSE), even_shares(own), torch.zeros_like(own[:, 0]))


def with_loose(
    labels: Tensor, entries: Sequence[Entry], blank: Entry | None, role: Role
) -> Assignment:
    """Each loose picture in the nearest group, or in none. Those left out have no entry."""
    found, used = as_sorted(labels), labels[labels != LEFT_OUT]
    if (loose := labels == LOOSE).any():
        known = [entry for entry, label in zip(entries, used, strict=True) if label >= 0]
        points = points_of(entries, role, known)
        placed = place(points[used == LOOSE], points, used, blank_of(blank, role, known))
        for whole, part in zip(found, placed, strict=True):
            whole[loose] = part
    return found


def looks_of(labels: Tensor, placed: Tensor, entries: Sequence[Entry], wanted: int) -> Assignment:
    """Folders tell only subjects. The looks of the pictures that are `placed` [N] are found."""
    used = labels != LEFT_OUT
    space = FeatureSpace(points_of(entries, "look"), counted=placed[used], role="look")
    looks = space.assign(min(wanted, space.different))
    found = as_sorted(torch.full_like(labels, LOOSE).masked_scatter(used, looks.labels))
    found.soft[used], found.doubtful[used] = looks.soft, looks.doubtful
    return Assignment(found.labels.where(placed, LOOSE), found.soft, found.doubtful & placed)
