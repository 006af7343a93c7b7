"""The server's half of the concept gallery.

The page describes the concepts on a wire as a recipe, which gives their cards without a job:

    {"run": key}       what a node put out, with its key from showing.py
    {"saved": name}    Load Concepts
    {"concepts": recipe, "keep": text, "rename": text, "more": recipe}    Edit Concepts
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..backends.comfy.folders import embedding_roots
from ..formats.library import embedding_name, find_saved, load_concepts
from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.concepts.editing import edit
from ..kernels.concepts.renaming import with_name
from ..kernels.errors import UserError
from ..sheets.cards import Card, cards
from .showing import shown

Recipe = dict[str, Any]


@dataclass(frozen=True, eq=False)
class StandIn(Concept):
    """As much of a concept as Edit Concepts needs."""

    card: Card = field(default_factory=dict)

    @property
    def identity(self) -> str:
        return self.card.get("id", "")


def stand_ins(some: Sequence[Card]) -> ConceptSet:
    concepts = (StandIn(card["name"], {"l": torch.zeros(1, 1)}, card=card) for card in some)
    return ConceptSet.without_pictures("SD1", *concepts)


def describe(recipe: Recipe) -> dict[str, Any]:
    training = "run" in recipe and shown(recipe["run"]).get("training", False)
    return {"cards": _follow(recipe), "training": training}


def embedding_text(recipe: Recipe, concept_id: str, saves: Sequence[str]) -> dict[str, str]:
    """What loads that concept in any prompt. `saves` are the keys of the nodes that saved it."""
    preferred = [*(shown(key).get("entry", "") for key in saves), recipe.get("saved", "")]
    name = embedding_name(concept_id, embedding_roots(), preferred)
    if name is None or " " in name:  # the host reads a name only up to the first space
        raise UserError("No file holds it yet. Connect Save Concepts and run the workflow.")
    return {"text": f"embedding:{name}"}


def rename(recipe: Recipe, concept_id: str, name: str) -> dict[str, str]:
    """The `rename` text with which that Edit Concepts gives one more concept a name."""
    incoming = stand_ins(_follow(recipe | {"rename": ""})).concepts
    concept = next((each for each in incoming if each.identity == concept_id), None)
    if concept is None:
        raise UserError("Edit Concepts does not keep this concept. Add it to `keep` first.")
    text = with_name(recipe["rename"], concept, name)
    _follow(recipe | {"rename": text})  # refuses two concepts of one name
    return {"text": text}


def _follow(recipe: Recipe) -> list[Card]:
    if "run" in recipe:
        if "cards" not in (found := shown(recipe["run"])):
            raise UserError("Run the workflow to see its concepts here.")
        return found["cards"]
    if "saved" in recipe:
        return cards(load_concepts(find_saved(recipe["saved"], embedding_roots())))
    more = stand_ins(_follow(recipe["more"])) if "more" in recipe else None
    edited = edit(stand_ins(_follow(recipe["concepts"])), recipe["keep"], recipe["rename"], more)
    return [c.card | {"name": c.name} for c in edited.concepts if isinstance(c, StandIn)]
