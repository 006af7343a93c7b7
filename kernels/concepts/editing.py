"""Merge concept sets, keep some of their concepts and rename them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from ..diffusion.families import common_family
from ..errors import UserError
from ..limits import CONCEPTS
from ..numbering import unused_name
from .concept import ConceptSet
from .renaming import new_names, parse_renames, renamed

LISTED_NAME = re.compile(r"<([^<>]+)>|([^,;<>\n]+)")


def edit(
    concepts: ConceptSet, keep: str = "", rename: str = "", more: ConceptSet | None = None
) -> ConceptSet:
    """Merge, keep, then rename. `keep` reads as `c1, c3` and `rename` as `c1 = wheat field`.

    `keep` also takes the new names, which are those on the cards.
    """
    merged = concepts if more is None else merge(concepts, more)
    renames = parse_renames(rename)
    kept = subset(merged, kept_indices(keep, merged, renames))
    left_out = set(merged.names) - set(kept.names)
    needed = {old: new for old, new in renames.items() if old not in left_out}
    return renamed(kept, new_names(kept, needed))


def kept_indices(keep: str, concepts: ConceptSet, renames: Mapping[str, str]) -> list[int]:
    pairs = new_names(concepts, renames).items()
    return listed_indices(keep, concepts, {new: old for old, new in pairs if old in concepts.names})


def merge(first: ConceptSet, second: ConceptSet) -> ConceptSet:
    """Both sets' concepts and pictures. Where a name is taken, `c1` becomes `c1_2`."""
    widths = {tuple(_widths(each)) for each in (first, second)} - {()}
    if not (family := common_family(first.family, second.family)) or len(widths) > 1:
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
        family,
        (*first.concepts, *added),
        first.pictures + second.pictures,
        torch.block_diag(first.weights, second.weights),
        {key: value for key, value in first.settings.items() if second.settings.get(key) == value},
    )


def subset(concepts: ConceptSet, indices: Sequence[int]) -> ConceptSet:
    """Those concepts in that order. Their weights and masks in the pictures stay as they were.

    The starting words go with any concept that is left out, as one may be its name.
    """
    kept = tuple(concepts.concepts[index] for index in indices)
    masks = None if concepts.masks is None else concepts.masks[:, indices]
    weights = concepts.weights[:, indices]
    whole = len(kept) == len(concepts.concepts)
    settings = {key: value for key, value in concepts.settings.items() if whole or key != "words"}
    return ConceptSet(concepts.family, kept, concepts.pictures, weights, settings, masks)


def listed_indices(
    text: str, concepts: ConceptSet, aliases: Mapping[str, str] | None = None
) -> list[int]:
    """The concepts in a list such as `c1, c3`, `c1 c3` or `<c1> <c3>`. An empty list means all.

    `aliases` lead from other names to the concepts' own, which outrank them.
    """
    known = {**(aliases or {}), **{name: name for name in concepts.names}}
    names: list[str] = []
    for bracketed, bare in LISTED_NAME.findall(text):
        entry = (bracketed or bare).strip()
        several = entry not in known and set(entry.split()) <= known.keys()
        names += entry.split() if several else [entry]
    own = (known.get(name, name) for name in names or concepts.names)
    return [concepts.index(name) for name in dict.fromkeys(own)]


def _widths(concepts: ConceptSet) -> list[int]:
    """None if all its concepts are LoRAs alone."""
    vectors = next((each.vectors for each in concepts.concepts if each.vectors), {})
    return [rows.shape[-1] for _, rows in sorted(vectors.items())]


def _describe(concepts: ConceptSet) -> str:
    widths = " and ".join(map(str, _widths(concepts)))
    return f"{concepts.family} ({widths} wide)" if widths else concepts.family
