"""The server's half of the concept gallery.

The page describes the concepts on a wire as a lineage, which gives their cards without a job:

    {"run": key}       what a node put out, with its key from showing.py
    {"saved": name, "trigger": text, "strength": number}    Load Concepts
    {"concepts": lineage, "keep": text, "rename": text, "more": lineage}    Edit Concepts
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from ..backends.comfy.folders import embedding_roots, lora_roots
from ..formats.library import LORA, embedding_name, find_saved, saved_lora
from ..formats.loras import read_trigger
from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.concepts.editing import edit, kept_indices
from ..kernels.concepts.renaming import in_a_list, new_names, parse_renames, with_name
from ..kernels.errors import UserError
from ..sheets.cards import Card, cards
from .library import load_saved
from .showing import shown

Lineage = dict[str, Any]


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


def describe(lineage: Lineage) -> dict[str, Any]:
    training = "run" in lineage and shown(lineage["run"]).get("training", False)
    return {"cards": _follow(lineage), "training": training}


def embedding_text(lineage: Lineage, concept_id: str, saves: Sequence[str]) -> dict[str, str]:
    """What loads that concept in any prompt. `saves` are the keys of the nodes that saved it."""
    preferred = [*(shown(key).get("entry", "") for key in saves), lineage.get("saved", "")]
    if lora := saved_lora(concept_id, embedding_roots(), preferred) or _lora_of(lineage):
        return dict(zip(("lora", "text"), lora, strict=True))
    name = embedding_name(concept_id, embedding_roots(), preferred)
    if name is None or " " in name:  # the host reads a name only up to the first space
        raise UserError("No file holds it yet. Connect Save Concepts and run the workflow.")
    return {"text": f"embedding:{name}"}


def rename(lineage: Lineage, concept_id: str, name: str) -> dict[str, str]:
    """The `rename` and `keep` with which that Edit Concepts gives one more concept a name."""
    incoming, keep = stand_ins(_follow(lineage | {"keep": "", "rename": ""})), lineage["keep"]
    indices = kept_indices(keep, incoming, parse_renames(lineage["rename"]))
    kept = [incoming.concepts[index] for index in indices]
    concept = next((each for each in kept if each.identity == concept_id), None)
    if concept is None:
        raise UserError("Edit Concepts does not keep this concept. Add it to `keep` first.")
    text = with_name(lineage["rename"], concept, name)
    # Refuses two concepts of one name.
    edit(incoming, _listed(each.name for each in kept), text)
    return {"text": text, "keep": _still_keeping(keep, incoming, indices, parse_renames(text))}


def _still_keeping(
    keep: str, incoming: ConceptSet, indices: list[int], renames: dict[str, str]
) -> str:
    """`keep` may have held the name that a card has just lost."""
    with suppress(UserError):
        if kept_indices(keep, incoming, renames) == indices:
            return keep
    pairs = new_names(incoming, renames).items()
    shown = {old: new for old, new in pairs if new not in incoming.names}
    return _listed(shown.get(name, name) for name in (incoming.names[n] for n in indices))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(in_a_list, names))


def _loaded(lineage: Lineage) -> ConceptSet:
    return load_saved(lineage["saved"], lineage.get("trigger", ""), lineage.get("strength", 1))


def _lora_of(lineage: Lineage) -> tuple[str, str] | None:
    """The file and the words of a single LoRA that Load Concepts loads."""
    if not (name := lineage.get("saved", "")).startswith(LORA):
        return None
    path = find_saved(name, (), lora_roots())
    return path.stem, lineage.get("trigger", "").strip() or read_trigger(path)


def _follow(lineage: Lineage) -> list[Card]:
    if "run" in lineage:
        if "cards" not in (found := shown(lineage["run"])):
            raise UserError("Run the workflow to see its concepts here.")
        return found["cards"]
    if "saved" in lineage:
        return cards(_loaded(lineage))
    more = stand_ins(_follow(lineage["more"])) if "more" in lineage else None
    edited = edit(stand_ins(_follow(lineage["concepts"])), lineage["keep"], lineage["rename"], more)
    return [c.card | {"name": c.name} for c in edited.concepts if isinstance(c, StandIn)]
