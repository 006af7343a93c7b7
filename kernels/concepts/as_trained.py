"""Concepts describe pictures best in the prompt and at the size that they were trained in."""

from ..diffusion.backend import Prompt
from .concept import ConceptSet, rivals_among
from .prompts import plain_prompt


def resolution_for(concepts: ConceptSet | None, chosen: int) -> int:
    """The chosen one, or for 0 the concepts' highest. At 0, a backend takes the model's own."""
    return chosen or (max(each.resolution for each in concepts.concepts) if concepts else 0)


def prompts_for(concepts: ConceptSet) -> list[Prompt]:
    return list(map(plain_prompt, concepts.concepts))


def rival_groups(concepts: ConceptSet) -> list[list[int]]:
    return rivals_among(concepts.roles)
