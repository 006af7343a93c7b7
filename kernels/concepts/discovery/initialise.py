"""The concepts and weights that training begins with. A new concept starts from a word."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...diffusion.backend import Backend, Prompt, Vectors
from ...grouping import Group
from ...rng import generator_for
from ..concept import Concept, vector_count
from ..prompts import GENERIC_WORD, fill, templates_for, templates_of
from .assignment import Assignment
from .scoring import Scorer
from .settings import Settings

# The paper's method starts as its authors' code does.
RANDOM_SPREAD = 0.02  # of a new token's coordinates, as transformers draws them
EVEN_WEIGHT = 0.2
WORD_SPREAD = RANDOM_SPREAD / 10  # there, concepts that began as twins would stay twins


class Initial(NamedTuple):
    concepts: Sequence[Concept]
    weights: Tensor  # [E, K]


def initialise(scorer: Scorer, assignment: Assignment, settings: Settings) -> Initial:
    backend, dataset, starts = scorer.denoiser.backend, scorer.dataset, assignment.starts
    if isinstance(starts[0], Group):
        starts = _new_concepts(scorer, cast(Sequence[Group], starts), settings)
    concepts = _as_trained(backend, cast(Sequence[Concept], starts), settings)
    if settings.method == "paper":
        return Initial(concepts, even_weights(len(dataset.views), len(concepts), settings))
    unplaced = dataset.candidates & ~dataset.members.any(1, keepdim=True)
    return Initial(concepts, scorer.reassign(concepts, dataset.members.float(), unplaced))


def even_weights(pictures: int, concepts: int, settings: Settings) -> Tensor:
    return torch.full((pictures, concepts), 1 / concepts if settings.sum_to_one else EVEN_WEIGHT)


def _new_concepts(scorer: Scorer, groups: Sequence[Group], settings: Settings) -> list[Concept]:
    backend, generator = scorer.denoiser.backend, generator_for(settings.seed, "start")

    def random(count: int, width: int) -> Tensor:
        return torch.randn(count, width, generator=generator)

    def at(word: str | None) -> Vectors:
        if word is None:
            widths = backend.widths.items()
            return {key: RANDOM_SPREAD * random(settings.vectors, width) for key, width in widths}
        vectors = {
            key: tokens[torch.arange(max(settings.vectors, len(tokens))) % len(tokens)]
            for key, tokens in backend.word_vectors(word).items()
        }
        if settings.method == "fast":
            return vectors
        return {key: v + WORD_SPREAD * random(*v.shape).to(v) for key, v in vectors.items()}

    words = _starting_words(scorer, groups, settings)
    return [Concept(each.name, at(words.get(k)), each.role) for k, each in enumerate(groups)]


def _starting_words(scorer: Scorer, groups: Sequence[Group], settings: Settings) -> dict[int, str]:
    """By concept: the user's word, or else the suggestion that the model's loss prefers.

    Under the paper's method, a concept that the user gave no word has none.
    """
    backend, words = scorer.denoiser.backend, settings.words
    templates = templates_for([group.role for group in groups], settings.templates)

    def prompts(choices: Sequence[Sequence[str]]) -> list[list[Prompt]]:
        pairs = zip(templates, choices, strict=True)
        return [[fill(own[0], backend.word_vectors(word)) for word in some] for own, some in pairs]

    if len(words) == 1:
        given = {k: words[0] for k, group in enumerate(groups) if group.role == groups[0].role}
    elif words and settings.method == "fast":  # one to one, by how far each beats the generic word
        solved = scorer.compare(prompts([[*words, GENERIC_WORD]] * len(groups)), every=True)
        fits = torch.stack([solution.signed[:-1] for solution in solved])
        matched = zip(*linear_sum_assignment(fits, maximize=True), strict=True)
        given = {int(concept): words[word] for concept, word in matched}
    else:
        given = dict(enumerate(words))
    if settings.method == "paper":
        return given
    choices = [
        [given[k]] if k in given else group.suggestions or [GENERIC_WORD]
        for k, group in enumerate(groups)
    ]
    preferred = (solution.leaders[0] for solution in scorer.compare(prompts(choices)))
    return {k: choices[k][best] for k, best in enumerate(preferred)}


def _as_trained(backend: Backend, concepts: Sequence[Concept], settings: Settings) -> list[Concept]:
    """With their templates and resolution. Too long a prompt fails here, and not at its turn."""
    templates = [templates_of(concept) for concept in concepts]
    if settings.templates:
        templates = templates_for([concept.role for concept in concepts], settings.templates)
    longest = max((concept.vectors for concept in concepts), key=vector_count)
    every = dict.fromkeys(template for own in templates for template in own)
    with torch.no_grad():
        backend.encode_prompts([fill(template, longest) for template in every])
    return [
        replace(concept, templates=tuple(own), resolution=backend.resolution, thumbnail=None)
        for concept, own in zip(concepts, templates, strict=True)
    ]
