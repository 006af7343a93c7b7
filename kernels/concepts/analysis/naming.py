"""Words for concepts, from an extractor that reads both pictures and text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...errors import UserError
from ...features import Extractor, Loadable, TextReader, extract
from ...grouping import NO_STORE, FeatureStore
from ...grouping.suggestions import SUGGESTIONS
from ...grouping.vocabulary import CAPTIONS, read_vocabulary, read_words
from ...progress import Observer, unobserved
from ..concept import ConceptSet
from ..editing import unused_name
from ..renaming import is_named, renamed


@dataclass(frozen=True)
class Naming:
    word: str  # the best one that no other concept has more need of
    suggestions: dict[str, float]  # the nearest words and their cosine similarities


def suggest_names(
    concepts: ConceptSet,
    features: Loadable[Extractor],
    words: Sequence[str] = (),
    observe: Observer = unobserved,
    store: FeatureStore = NO_STORE,
) -> dict[str, Naming]:
    """A different word for each concept that has pictures to show, by its present name.

    A concept that someone has named gets suggestions too, but its word is the name that it has.
    """
    if not isinstance(reader := features.network, TextReader):
        raise UserError(
            f"The extractor {reader.name} cannot read words. "
            "Choose an open_clip model in Load Feature Extractor."
        )
    loadable = cast(Loadable[TextReader], features)
    shown, words = _appearances(concepts, features, observe), list(dict.fromkeys(words))
    roles = [concepts.concepts[concepts.index(name)].role for name in shown]
    given = {concept.name for concept in concepts.concepts if is_named(concept)}
    open_rows = [row for row, name in enumerate(shown) if name not in given]
    choices = {role: words or reader.vocabulary(role) for role in dict.fromkeys(roles)}
    everything = list(dict.fromkeys(chain(*choices.values())))
    column = {word: index for index, word in enumerate(everything)}
    similarity = torch.full((len(shown), len(everything)), -torch.inf)
    for role, allowed in choices.items():
        needed = sum(bool(words) or roles[row] == role for row in open_rows)
        if len(allowed) < needed:
            raise UserError(f"{needed} concepts need as many different words. Add some to `words`.")
        if words:
            texts = read_words(loadable, words, CAPTIONS[role], observe)
        else:
            _, texts = read_vocabulary(loadable, role, store, observe)
        columns = torch.tensor([column[word] for word in allowed])
        for row, appearance in enumerate(shown.values()):
            if roles[row] == role:
                similarity[row, columns] = texts @ appearance
    _, columns = linear_sum_assignment(similarity[open_rows], maximize=True)
    matched = {row: everything[index] for row, index in zip(open_rows, columns, strict=True)}
    best, nearest = similarity.topk(min(SUGGESTIONS, len(everything)))
    return {
        name: Naming(
            matched.get(row, name),
            {everything[i]: float(value) for i, value in zip(nearest[row], best[row], strict=True)},
        )
        for row, name in enumerate(shown)
    }


def name_concepts(concepts: ConceptSet, namings: Mapping[str, Naming]) -> ConceptSet:
    """The set with those words as its names, in a form that a prompt can refer to."""
    due = [c.name for c in concepts.concepts if c.name in namings and not is_named(c)]
    taken, names = set(concepts.names) - set(due), {}
    for old in due:
        names[old] = unused_name(re.sub(r"[<>=]", "_", namings[old].word), taken)
        taken.add(names[old])
    return renamed(concepts, names, suggested=True)


def examples_of(concepts: ConceptSet) -> tuple[list[Tensor], Tensor]:
    """The set's pictures and then its generated samples, and each concept's share [K, P] in them.

    A part's pictures show all the other parts too, so its sample alone stands for it.
    """
    sampled = torch.tensor([concept.thumbnail is not None for concept in concepts.concepts])
    by_sample = sampled & torch.tensor([concept.role == "part" for concept in concepts.concepts])
    weights = concepts.weights.clamp(min=0) * ~by_sample
    pictures = [source.picture for source in concepts.pictures]
    pictures += [each.thumbnail / 255 for each in concepts.concepts if each.thumbnail is not None]
    return pictures, torch.cat([weights, torch.eye(len(sampled))[sampled]]).T


def _appearances(
    concepts: ConceptSet, features: Loadable[Extractor], observe: Observer
) -> dict[str, Tensor]:
    """A unit vector for each concept: the mean of its examples, by its shares in them."""
    pictures, shares = examples_of(concepts)
    if not shares.any():
        raise UserError(
            "These concepts have no pictures to be named by, as embeddings from other tools do "
            "not. Name a set from Discover Concepts, or rename them with Edit Concepts."
        )
    centres = F.normalize(shares @ extract(features, pictures, observe=observe))
    return {name: centres[k] for k, name in enumerate(concepts.names) if shares[k].any()}
