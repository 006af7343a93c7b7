"""Pictures with known garments in known places, and concepts whose meaning is known."""

from collections.abc import Sequence
from itertools import cycle, permutations
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.comfy.choosing import backend_for
from ..kernels.concepts.concept import Concept, ConceptSet
from .garments import GARMENTS, unseen_set
from .model import RESOLUTION, Checkpoint

INK = 0.1  # a pixel brighter than this belongs to the garment


class Scenes(NamedTuple):
    pictures: Tensor  # [N, 3, S, S]
    truth: Tensor  # bool [N, K, S, S]: the pixels of each named garment


def word_concepts(checkpoint: Checkpoint, *words: str) -> ConceptSet:
    """Concepts that stand for the model's own words, and are named after them."""
    backend = backend_for(*checkpoint)
    concepts = (Concept(word, backend.word_vectors(word), trigger=word) for word in words)
    return ConceptSet.without_pictures(backend.family, *concepts)


def scenes(names: Sequence[str], count: int, each: int, side: int, seed: int) -> Scenes:
    """Black squares that hold `each` different test-split garments, at random places apart."""
    generator, pool = torch.Generator().manual_seed(seed), unseen_set(names, count, seed)
    pictures = torch.zeros(count, 3, side, side)
    truth = torch.zeros(count, len(names), side, side, dtype=torch.bool)
    room = side - RESOLUTION
    for index in range(count):
        corners = torch.randint(room + 1, (each, 2), generator=generator)
        while (F.pdist(corners.float(), torch.inf) < 0.875 * RESOLUTION).any():  # less its padding
            corners = torch.randint(room + 1, (each, 2), generator=generator)
        kinds = torch.randperm(len(names), generator=generator).tolist()
        for kind, (top, left) in zip(kinds, corners.tolist(), strict=False):
            garment = pool.pictures[pool.garments == GARMENTS.index(names[kind])][index]
            placed = F.pad(garment, (left, room - left, top, room - top))
            pictures[index] = pictures[index].maximum(placed)
            truth[index, kind] = placed.amax(0) > INK
    return Scenes(pictures, truth)


def side_by_side(names: Sequence[str], count: int, seed: int) -> Scenes:
    """Wide pictures of two test-split garments. Each pair comes in turn, either way round."""
    pool, pairs = unseen_set(names, count, seed), cycle(permutations(range(len(names)), 2))
    pictures = torch.zeros(count, 3, RESOLUTION, 2 * RESOLUTION)
    truth = torch.zeros(count, len(names), *pictures.shape[2:], dtype=torch.bool)
    for index, pair in zip(range(count), pairs, strict=False):
        for kind, margins in zip(pair, [(0, RESOLUTION), (RESOLUTION, 0)], strict=True):
            garment = pool.pictures[pool.garments == GARMENTS.index(names[kind])][index]
            placed = F.pad(garment, margins)
            pictures[index] += placed
            truth[index, kind] = placed.amax(0) > INK
    return Scenes(pictures, truth)


def verdicts(masks: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """For each garment that is there, whether its mask [N, K, H, W] is right, and whether wrong.

    A right one covers most of it and under a quarter of the others. A wrong one covers more of them
    than of it.
    """
    there, others = truth.any((2, 3)), truth.any(1, keepdim=True) & ~truth
    own, other = (
        (((masks > 0) & each).sum((2, 3)) / each.sum((2, 3)).clamp(min=1))[there]
        for each in (truth, others)
    )
    return ((own > 0.5) & (other < 0.25)).float(), (other > own).float()


def peak_hits(maps: Tensor, truth: Tensor) -> Tensor:
    """For each garment that is there, whether its map [N, K, S, S] peaks on it."""
    peaks = maps.flatten(2).argmax(2, keepdim=True)
    return truth.flatten(2).gather(2, peaks)[..., 0][truth.any((2, 3))].float()


def overlaps(masks: Tensor, truth: Tensor) -> Tensor:
    """For each garment that is there, its mask's intersection over union."""
    chosen = masks > 0
    return ((chosen & truth).sum((2, 3)) / (chosen | truth).sum((2, 3)))[truth.any((2, 3))]
