"""A set with awkward names, and prompts read with it in a form that can be compared."""

import torch

from concept_discovery.kernels.concepts.composition.parser import parse_terms
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet

NAMES = ("c1", "c2", "salt AND pepper", "16:9 (wide)", "麦田")
MASKS = {1: torch.ones(1, 2, 2), 3: torch.zeros(1, 2, 2)}


def set_of(*names):
    return ConceptSet.without_pictures("SD1", *(Concept(n, {"l": torch.ones(1, 4)}) for n in names))


CONCEPTS = set_of(*NAMES)


def spelled(prompt, concepts=CONCEPTS):
    """The prompt with each concept as {name}."""
    names = {id(concept.vectors): concept.name for concept in concepts.concepts}
    return "".join(part if isinstance(part, str) else f"{{{names[id(part)]}}}" for part in prompt)


def read(text, concepts=CONCEPTS):
    terms = parse_terms(text, concepts, MASKS)
    return [(spelled(term.prompt, concepts), term.weight) for term in terms]
