"""Tell a user whose prompt will draw two subjects as one hybrid."""

from collections.abc import Sequence
from itertools import combinations, product

import torch

from ..concept import Concept
from .regions import fitted_mask
from .terms import Term

GRID = 32  # cells a side, on which regions are compared
MOSTLY = 0.5  # of the smaller region


def hybrid_warning(terms: Sequence[Term]) -> str:
    """About the first two subjects that share a place, or empty if none do."""
    wanted = [term for term in terms if term.weight > 0 and _subjects(term)]
    for term in wanted:
        adapted = [concept for concept in _subjects(term) if concept.lora]
        if len(adapted) > 1:
            return _warning("are in one term, so their LoRAs mix", *adapted[:2])
    for one, other in combinations(wanted, 2):
        own, others = _subjects(one), _subjects(other)
        pairs = [(a, b) for a, b in product(own, others) if a not in others and b not in own]
        if pairs and _overlap(one, other):
            return _warning("share a place, so AND draws one hybrid of them", *pairs[0])
    return ""


def _subjects(term: Term) -> list[Concept]:
    return [concept for concept in term.concepts if concept.role == "subject"]


def _overlap(one: Term, other: Term) -> bool:
    if max(one.steps[0], other.steps[0]) >= min(one.steps[1], other.steps[1]):
        return False
    first, second = (fitted_mask(t.mask, torch.zeros(1, 1, GRID, GRID)) for t in (one, other))
    return bool(first.minimum(second).sum() > MOSTLY * min(first.sum(), second.sum()))


def _warning(problem: str, first: Concept, second: Concept) -> str:
    a, b = f"<{first.name}>", f"<{second.name}>"
    return (
        f"{a} and {b} {problem}. To draw them side by side, give each a region: "
        f"{a} MASK(0 0.5) AND {b} MASK(0.5 1)"
    )
