"""Merge concept sets, keep some of their concepts and rename them."""

import re
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import count

import torch

from ..errors import UserError
from ..limits import CONCEPTS
from .concept import ConceptSet
from .renaming import new_names, parse_renames, renamed

LISTED_NAME = re.compile(r"<([^<>]+)>|([^,;<>\n]+)")


def edit(
    concepts: ConceptSet, keep: str = "", rename: str = "", more: ConceptSet | None = None
) -> ConceptSet:
    """Merge, keep, then rename. `keep` reads as `c1, c3` and `rename` as `c1 = wheat field`."""
    merged = concepts if more is None else merge(concepts, more)
    kept = subset(merged, listed_indices(keep, merged))
    return renamed(kept, new_names(kept, parse_renames(rename)))


def merge(first: ConceptSet, second: ConceptSet) -> ConceptSet:
    """Both sets' concepts and pictures. Where a name is taken, `c1` becomes `c1_2`."""
    widths = {tuple(_widths(each)) for each in (first, second)} - {()}
    if first.family != second.family or len(widths) > 1:
        raise UserError(
            f"Cannot merge concepts for {_describe(first)} with concepts for {_describe(second)}. "
            "Discover both sets on the same model."
        )
    CONCEPTS.check(len(first.concepts) + len(second.concepts), "The merged set")
    taken = {*first.names, *second.names}
    added = (
        replace(concept, name=unused_name(concept.name, taken))
        if concept.name in first.names
        else concept
        for concept in second.concepts
    )
    return ConceptSet(
        first.family,
        (*first.concepts, *added),
        first.pictures + second.pictures,
        torch.block_diag(first.weights, second.weights),
        {key: value for key, value in first.settings.items() if second.settings.get(key) == value},
    )


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, or else the first of `name_2`, `name_3`, ... that is free."""
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)


def subset(concepts: ConceptSet, indices: Sequence[int]) -> ConceptSet:
    """Those concepts in that order. Their weights and masks in the pictures stay as they were."""
    kept = tuple(concepts.concepts[index] for index in indices)
    masks = None if concepts.masks is None else concepts.masks[:, indices]
    weights = concepts.weights[:, indices]
    return replace(concepts, concepts=kept, weights=weights, masks=masks, training=None)


def listed_indices(text: str, concepts: ConceptSet) -> list[int]:
    """The concepts in a list such as `c1, c3`, `c1 c3` or `<c1> <c3>`. An empty list means all."""
    names: list[str] = []
    for bracketed, bare in LISTED_NAME.findall(text):
        entry = (bracketed or bare).strip()
        several = entry not in concepts.names and set(entry.split()) <= set(concepts.names)
        names += entry.split() if several else [entry]
    return [concepts.index(name) for name in dict.fromkeys(names or concepts.names)]


def _widths(concepts: ConceptSet) -> list[int]:
    """None if all its concepts are LoRAs alone."""
    vectors = next((each.vectors for each in concepts.concepts if each.vectors), {})
    return [rows.shape[-1] for _, rows in sorted(vectors.items())]


def _describe(concepts: ConceptSet) -> str:
    widths = " and ".join(map(str, _widths(concepts)))
    return f"{concepts.family} ({widths} wide)" if widths else concepts.family
