"""Where the inputs' weights come from: typed text, a sweep, a discovered concept or a group."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..concepts.concept import ConceptSet, Source
from ..concepts.sources import find_among
from ..errors import UserError
from ..grouping.groups import Groups
from .typed_weights import typed_weights

MOST_ALONG_A_TRIANGLE = 32  # 528 frames
GROUP_SIDE = 1024  # pixels of the shorter side that a group's pictures are read with


class Weighted(NamedTuple):
    pictures: list[Tensor]
    weights: Tensor
    names: list[str]


def parse_weights(text: str, count: int, of: str = "picture") -> Tensor:
    """`count` weights that sum to 1. No text means equal ones."""
    weights = typed_weights(text, count) or [1.0] * count
    if len(weights) != count:
        read = " ".join(f"{weight:g}" for weight in weights[:8]) + " ..." * (len(weights) > 8)
        raise UserError(
            f"There are {len(weights)} weights for {count} {of}(s), read as {read}. Give one for "
            f"each {of}, with a point for decimals, or none for equal weights."
        )
    if not all(weight >= 0 for weight in weights) or not 0 < sum(weights) < math.inf:
        raise UserError("Weights must be finite and not negative, and one must be above 0.")
    return torch.tensor(weights, dtype=torch.float64) / sum(weights)


def sweep_weights(corners: int, points: int) -> Tensor:
    """Even weightings [P, corners], with `points` along a line or along each side of a triangle.

    A triangle goes row by row from its first corner, to and fro, so each is next to the last.
    """
    last = points - 1
    if corners == 2:
        parts = [[last - along, along] for along in range(points)]
    elif corners == 3:
        if points > MOST_ALONG_A_TRIANGLE:
            raise UserError(f"A triangle takes at most {MOST_ALONG_A_TRIANGLE} points a side.")
        parts = [
            [last - row, row - along, along]
            for row in range(points)
            for along in range(row + 1)[:: 1 if row % 2 else -1]
        ]
    else:
        raise UserError(f"A sweep takes two pictures for a line or three, but got {corners}.")
    return torch.tensor(parts, dtype=torch.float64) / last


def concept_inputs(concepts: ConceptSet, name: str, originals: Sequence[Tensor] = ()) -> Weighted:
    """A concept's pictures, strongest first, and its weights in them.

    A set keeps only thumbnails. `originals`, in any order, supply the pictures at full size.
    """
    index = concepts.index(_bare(name))
    chosen = concepts.strongest_pictures(index)
    if not chosen:
        raise UserError(
            f"<{concepts.names[index]}> has no pictures. Use a set from Discover Concepts. "
            "A single embedding or LoRA has none, and a saved set has them only where its private "
            "store is."
        )
    sources, weights = [concepts.pictures[i] for i in chosen], concepts.weights[chosen, index]
    names = [source.name for source in sources]
    if not originals:
        return Weighted([source.picture for source in sources], weights, names)
    known = [Source.of("", picture) for picture in originals]
    pictures = []
    for source, found in zip(sources, find_among(sources, known), strict=True):
        if found is None:
            raise UserError(
                f"'{source.name}' is not among the images. Wire the pictures that the concepts "
                "were discovered from, or none to use the set's thumbnails."
            )
        pictures.append(originals[found])
    return Weighted(pictures, weights, names)


def group_inputs(groups: Groups, name: str) -> Weighted:
    """A group's pictures with equal weights, less near-duplicates, which would count twice."""
    if (name := _bare(name)) not in groups.names:
        raise UserError(f"There is no group '{name}'. The groups are {', '.join(groups.names)}.")
    members = groups.members[:, groups.names.index(name)].nonzero().flatten().tolist()
    chosen = [index for index in members if groups.duplicates.get(index) not in members]
    names = [groups.sources[index].name for index in chosen]
    return Weighted(groups.pictures.read(chosen, GROUP_SIDE), torch.ones(len(chosen)), names)


def _bare(name: str) -> str:
    return name.strip().removeprefix("<").removesuffix(">")
