"""The assignment for concepts that exist already. A picture of theirs keeps its place."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...errors import UserError
from ...identity import recognise, same_picture, signatures
from ..concept import ConceptSet, Source, rivals_among
from ..masks import reframed, sightings
from ..sources import find_among
from .assignment import Assignment, all_to_all
from .settings import Method


def continuing(
    start: ConceptSet,
    sources: tuple[Source, ...],
    strays: Sequence[int] = (),
    method: Method = "fast",
) -> Assignment:
    """`strays` stay out, unless the set knows them."""
    if method == "paper":
        found = all_to_all(start.concepts, sources)
    else:
        found = (_parts if "part" in start.roles else _wholes)(start, sources)
    candidates = found.candidates.index_fill(0, torch.tensor(strays).long(), False)
    return replace(found, candidates=candidates, training=start.training or {})


def _wholes(start: ConceptSet, sources: tuple[Source, ...]) -> Assignment:
    """A picture that the set does not know has every concept as a candidate."""
    entries, unseen = _entries(start, sources), torch.zeros(len(start.concepts))
    weights = torch.stack([start.weights[own].amax(0) if own else unseen for own in entries])
    members = _strongest(weights, start) & ~_edited_out(weights, start)[:, None]
    new = torch.tensor([not own for own in entries]) | ~members.any()
    return Assignment(start.concepts, sources, members, new[:, None].expand_as(members))


def _parts(start: ConceptSet, sources: tuple[Source, ...]) -> Assignment:
    """The masks come from the set, and are made to cover what the sources' aspects say."""
    if not start.pictures:
        raise UserError(
            "These parts have no masks here: a saved set has them only where its private store is. "
            "Copy that store too, or unwire `concepts` to find the parts anew."
        )
    entries = _entries(start, sources)
    if start.masks is None or not all(entries):
        raise UserError(
            "Parts can be trained further only on the pictures that they were found in, and not "
            "after a merge. Use those pictures, or unwire `concepts` to find the parts anew."
        )
    rows = [number if number in own else own[0] for number, own in enumerate(entries)]
    masks = torch.stack(
        [
            reframed(start.masks[row], start.pictures[row].aspect, source.aspect)
            for row, source in zip(rows, sources, strict=True)
        ]
    )
    members = sightings(masks)
    if (lost := sightings(start.masks).any(0) & ~members.any(0)).any():
        raise UserError(
            f"None of these pictures shows <{start.names[int(lost.nonzero()[0])]}>. Add those that "
            "it was found in, or leave it out with Edit Concepts."
        )
    return Assignment(start.concepts, sources, members, torch.zeros_like(members), masks)


def _entries(start: ConceptSet, sources: Sequence[Source]) -> list[list[int]]:
    """Where each source stands among the set's own pictures: nowhere, once, or several times.

    A merged set lists a picture for each of its sets, which may have read it at different sizes.
    Its name tells that from a near-duplicate, whose weights are not its own.
    """
    known = signatures(picture.thumbnail for picture in start.pictures)
    copies, namesakes = defaultdict(list), defaultdict(list)
    for index, first in enumerate(recognise(known, known)):
        copies[first].append(index)
        namesakes[start.pictures[index].name].append(index)

    def all_of(nearest: int) -> list[int]:
        others = sorted(set(namesakes[start.pictures[nearest].name]) - set(copies[nearest]))
        return copies[nearest] + [n for n in others if same_picture(known[nearest], known[n])]

    found = find_among(sources, start.pictures)
    return [[] if nearest is None else all_of(nearest) for nearest in found]


def _strongest(weights: Tensor, start: ConceptSet) -> Tensor:
    """bool [N, K]: each picture's strongest concept in each role where it has any weight."""
    strongest = torch.zeros_like(weights, dtype=torch.bool)
    for role in rivals_among(start.roles):
        strongest[torch.arange(len(weights)), torch.tensor(role)[weights[:, role].argmax(1)]] = True
    return strongest & (weights > 0)


def _edited_out(weights: Tensor, start: ConceptSet) -> Tensor:
    """bool [N]: the pictures that lost most of a role's share in an edit.

    What every picture of the set lost was a whole role, and does not count.
    """
    fullest = torch.cat([start.weights.sum(1), torch.zeros(1)]).max().clamp(max=1)
    share = fullest / len(set(start.roles))
    return fullest - weights.sum(1) > share / 2
