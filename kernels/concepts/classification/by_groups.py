"""Label pictures by the groups that they resemble. It takes features, and no diffusion model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import UserError
from ...features import Extractor, Loadable
from ...grouping import NO_STORE, FeatureStore, Groups
from ...grouping.features import SMALL, Describer, Entry
from ...grouping.open_set import match_groups
from ...grouping.parts import Scene, cut_scenes
from ...grouping.wholes import kinds_of, points_of
from ...identity import recognise, signatures
from ...pictures import Pictures, resized
from ...progress import Observer, unobserved
from ..concept import rivals_among
from .predictions import JOINT, NO_MATCH, NOT_SURE, Prediction, Results


class Placed(NamedTuple):
    members: Tensor  # bool [N, K]; none for no match
    weights: Tensor  # [N, K], in proportion
    confidence: Tensor  # [N]
    entries: Sequence[Entry]


def sort_by_groups(
    groups: Groups,
    pictures: Pictures,
    features: Loadable[Extractor],
    store: FeatureStore = NO_STORE,
    observe: Observer = unobserved,
) -> Results:
    """`features` and `store` are those that the groups were found with.

    A picture that the groups already hold keeps its place, wherever the user has put it.
    """
    if not len(pictures) or not groups.groups:
        missing = "groups to sort into" if len(pictures) else "pictures to sort"
        raise UserError(f"There are no {missing}. Add some.")
    describer = Describer(features, store, groups.settings.in_grey or "look" in groups.roles)
    place = _parts if "part" in groups.roles else _wholes
    members, weights, confidence, entries = place(groups, pictures, describer, observe)
    order = (~groups.members.any(1)).argsort(stable=True)  # of exact copies, one that was kept
    held = signatures(groups.sources[number].thumbnail for number in order.tolist())
    for row, own in enumerate(recognise(signatures(e["thumbnail"] for e in entries), held)):
        if own is not None:
            members[row], confidence[row] = groups.members[order[own]], 1
            weights[row] = members[row] if members[row].any() else weights[row]

    def prediction(name: str, chosen: Tensor, shares: Tensor, sure: float) -> Prediction:
        joined = tuple(each for each, own in zip(groups.names, chosen, strict=True) if own)
        label = JOINT.join(joined) or NO_MATCH
        return Prediction(name, tuple(shares.tolist()), label, sure, passes=0, joined=joined)

    rows = pictures.names, members, F.normalize(weights, p=1), confidence.tolist()
    labels = [*groups.names, NO_MATCH, NOT_SURE]
    return Results(groups.names, labels, list(map(prediction, *rows)), _OnDemand(pictures))


def _wholes(groups: Groups, pictures: Pictures, describer: Describer, observe: Observer) -> Placed:
    """One group of each role. As in grouping, the first role says what has no match."""
    roles = list(dict.fromkeys(groups.roles))
    kinds = kinds_of(roles)
    known = describer.describe(groups.pictures, [*SMALL, *kinds], observe)
    entries, blank = describer.describe(pictures, [*SMALL, *kinds], observe), describer.blank(kinds)
    members = torch.zeros(len(pictures), len(groups.groups), dtype=torch.bool)
    weights, found = members.float(), []
    for role, columns in zip(roles, rivals_among(groups.roles), strict=True):
        used = _examples(groups, columns)
        matches = match_groups(
            points_of(entries, role, known),
            points_of(known, role)[used],
            _labels(groups.members[used][:, columns]),
            blank["subject"] if blank and role == "subject" else None,
        )
        members[:, columns] = F.one_hot(matches.soft.argmax(1), len(columns)).bool()
        weights[:, columns] = matches.soft
        found.append(matches)
    matched = found[0].labels >= 0
    least = torch.stack([found[0].confidence, *(each.soft.amax(1) for each in found)]).amin(0)
    confidence = least.where(matched, found[0].confidence)
    return Placed(members & matched[:, None], weights, confidence, entries)


def _parts(groups: Groups, pictures: Pictures, describer: Describer, observe: Observer) -> Placed:
    """Each thing that is cut out of a scene is placed as a subject is."""
    known = cut_scenes(groups.pictures, describer, observe)
    scenes, blank = cut_scenes(pictures, describer, observe), describer.blank(["subject"])
    assert groups.masks is not None
    masks = groups.masks * groups.members[:, :, None, None]
    own = torch.cat([_parts_of(scene, mask) for scene, mask in zip(known, masks, strict=True)])
    if lost := [name for name, has in zip(groups.names, own.any(0), strict=True) if not has]:
        raise UserError(f"No thing stands out in the masks of '{lost[0]}' to compare others with.")
    members = torch.zeros(len(scenes), len(groups.groups), dtype=torch.bool)
    confidence = torch.ones(len(scenes))
    if things := [thing for scene in scenes for thing in scene.things]:
        examples = points_of([thing for scene in known for thing in scene.things], "part")
        points, used = points_of(things, "part"), own.any(1)
        empty = blank["subject"] if blank else None
        found = match_groups(points, examples[used], _labels(own[used]), empty)
        sizes = [len(scene.things) for scene in scenes]
        each = zip(found.labels.split(sizes), found.confidence.split(sizes), strict=True)
        for row, (labels, sure) in enumerate(each):
            members[row, labels[labels >= 0]] = True
            if len(deciding := sure[labels >= 0] if members[row].any() else sure):
                confidence[row] = deciding.min()
    weights = (members | ~members.any(1, keepdim=True)).float()
    return Placed(members, weights, confidence, [scene.small for scene in scenes])


def _parts_of(scene: Scene, masks: Tensor) -> Tensor:
    """bool [T, K]: the part whose mask [K, h, w] covers most of each of a scene's things."""
    inside = resized(masks / 255, *scene.regions.shape).flatten(1)
    things = F.one_hot(scene.regions.long().flatten(), len(scene.things) + 1).T[1:].float()
    return things @ inside.T > things.sum(1, keepdim=True) / 2


def _labels(members: Tensor) -> Tensor:
    """[N] from bool [N, K]; -1 for a row without a group."""
    return members.int().argmax(1).where(members.any(1), -1)


def _examples(groups: Groups, columns: list[int]) -> Tensor:
    """bool [N]: the members of those groups, and the pictures that the user has dropped.

    A near-duplicate beside its original would make a group seem tighter than new pictures can be.
    """
    members = groups.members[:, columns]
    used = members.any(1) | (groups.confirmed & ~groups.members.any(1))
    for copy, original in groups.duplicates.items():
        used[copy] &= not members[copy].equal(members[original])
    return used


@dataclass(frozen=True)
class _OnDemand(Sequence[Tensor]):
    """Each picture at its own size, read when it is asked for."""

    pictures: Pictures

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return self.pictures.read([index], min(self.pictures.sizes([index])[0]))[0]
