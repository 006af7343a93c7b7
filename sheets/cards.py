"""A card for each concept, as plain data for the gallery in the browser."""

import base64
import io
from typing import Any

from PIL import Image

from ..kernels.concepts.as_trained import prompts_for, rival_groups
from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.diffusion.backend import Prompt
from .layout import TILE, tile, whole_tile

PICTURES = 4  # on each card
PICTURE_SIZE = 64

Card = dict[str, Any]


def cards(concepts: ConceptSet) -> list[Card]:
    """Pictures are data URLs. An embedding from another tool has none, and no share."""
    return [_card(concepts, index, prompt) for index, prompt in enumerate(prompts_for(concepts))]


def _share(concepts: ConceptSet, index: int) -> float:
    """How much of the set a concept explains. Those of one role divide each picture among them."""
    weights = concepts.weights.float().clamp(min=0)
    rivals = next(group for group in rival_groups(concepts) if index in group)
    return (weights[:, index] / weights[:, rivals].sum(1)).nan_to_num(0).mean().item()


def _card(concepts: ConceptSet, index: int, prompt: Prompt) -> Card:
    concept, (before, *_, after) = concepts.concepts[index], prompt
    sources = [concepts.pictures[n] for n in concepts.strongest_pictures(index)[:PICTURES]]
    return {
        "id": concept.identity,
        "name": concept.name,
        "role": concept.role,
        "around": [before, after],
        "share": _share(concepts, index) if concepts.pictures else None,
        "likeness": _likeness(concept),
        "thumbnail": None if concept.thumbnail is None else _url(tile(concept.thumbnail), TILE),
        "pictures": [
            {"name": s.name, "url": _url(whole_tile(s.picture), PICTURE_SIZE)} for s in sources
        ],
    }


def _likeness(concept: Concept) -> dict[str, Any] | None:
    if (likeness := concept.likeness) is None:
        return None
    advice = likeness.advice(concept.lora is not None)
    return {"score": likeness.score, "verdict": likeness.verdict, "advice": advice}


def _url(picture: Image.Image, size: int) -> str:
    picture.resize((size, size)).save(file := io.BytesIO(), "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
