"""Merge concept sets, keep some of their concepts and rename them."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from ..errors import UserError
from ..limits import CONCEPTS
from .concept import ConceptSet

LISTED_NAME = re.compile(r"<([^<>]+)>|([^,;<>\n]+)")
NAME = re.compile(r"[^<>\w]*\w[^<>]*")
ARROW = re.compile(r"=>?|->")
# A comma ends a pair only where another pair follows, so a new name may hold commas.
PAIR_BREAK = re.compile(rf"\n|[,;](?=(?:\s*<[^<>]+>\s*|[^,;<>\n]+)(?:{ARROW.pattern}))")


def edit(
    concepts: ConceptSet, keep: str = "", rename: str = "", more: ConceptSet | None = None
) -> ConceptSet:
    """Merge, keep, then rename. `keep` reads as `c1, c3` and `rename` as `c1 = wheat field`."""
    merged = concepts if more is None else merge(concepts, more)
    kept = subset(merged, listed_indices(keep, merged))
    # A set that was saved with its new names may come back through the same edit.
    due = {
        old: new
        for old, new in parse_renames(rename).items()
        if old in kept.names or new not in kept.names
    }
    return renamed(kept, due)


def merge(first: ConceptSet, second: ConceptSet) -> ConceptSet:
    """Both sets' concepts and pictures. Where a name is taken, `c1` becomes `c1_2`."""
    if first.family != second.family or _widths(first) != _widths(second):
        raise UserError(
            f"Cannot merge concepts for {_describe(first)} with concepts for {_describe(second)}. "
            "Discover both sets on the same model."
        )
    CONCEPTS.check(len(first.concepts) + len(second.concepts), "The merged set")
    taken = {*first.names, *second.names}
    free_names = {name: unused_name(name, taken) for name in second.names if name in first.names}
    return ConceptSet(
        first.family,
        first.concepts + renamed(second, free_names).concepts,
        first.pictures + second.pictures,
        torch.block_diag(first.weights, second.weights),
        {key: value for key, value in first.settings.items() if second.settings.get(key) == value},
        typicality=_merged_typicality(first, second),
    )


def _merged_typicality(*sets: ConceptSet) -> Tensor | None:
    if all(each.typicality is None for each in sets):
        return None
    own = (torch.ones_like(s.weights) if s.typicality is None else s.typicality for s in sets)
    return torch.block_diag(*own)


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, or else the first of `name_2`, `name_3`, ... that is free."""
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)


def subset(concepts: ConceptSet, indices: Sequence[int]) -> ConceptSet:
    """Those concepts in that order. Their weights and masks in the pictures stay as they were."""
    kept = tuple(concepts.concepts[index] for index in indices)
    masks, typicality = (
        None if each is None else each[:, indices] for each in (concepts.masks, concepts.typicality)
    )
    return replace(
        concepts,
        concepts=kept,
        weights=concepts.weights[:, indices],
        masks=masks,
        typicality=typicality,
        training=None,
    )


def renamed(concepts: ConceptSet, new_names: Mapping[str, str]) -> ConceptSet:
    """All names change at once, so two concepts can swap theirs."""
    names = concepts.names
    for old, new in new_names.items():
        names[concepts.index(old)] = new
    for name in new_names.values():
        if names.count(name) > 1:
            raise UserError(f"Two concepts would be named <{name}>. Give each its own name.")
    named = tuple(replace(c, name=name) for c, name in zip(concepts.concepts, names, strict=True))
    return replace(concepts, concepts=named, training=None)


def listed_indices(text: str, concepts: ConceptSet) -> list[int]:
    """The concepts in a list such as `c1, c3`, `c1 c3` or `<c1> <c3>`. An empty list means all."""
    names: list[str] = []
    for bracketed, bare in LISTED_NAME.findall(text):
        entry = (bracketed or bare).strip()
        several = entry not in concepts.names and set(entry.split()) <= set(concepts.names)
        names += entry.split() if several else [entry]
    return [concepts.index(name) for name in dict.fromkeys(names or concepts.names)]


def parse_renames(text: str) -> dict[str, str]:
    """New names by old name, from `old = new` pairs on separate lines or between commas."""
    new_names = {}
    for pair in filter(None, (pair.strip(" \t\r,;") for pair in PAIR_BREAK.split(text))):
        names = [side.strip().removeprefix("<").removesuffix(">") for side in ARROW.split(pair)]
        names = [name.strip() for name in names]
        if len(names) != 2 or not all(map(NAME.fullmatch, names)):
            raise UserError(
                f"Cannot read '{pair}' as a rename. Write it as `c1 = wheat field`. "
                "A name needs a letter or digit, and cannot hold <, > or =."
            )
        if names[0] in new_names:
            raise UserError(f"<{names[0]}> is renamed twice. Remove one of the two.")
        new_names[names[0]] = names[1]
    return new_names


def with_rename(text: str, old: str, new: str, names: Sequence[str]) -> str:
    """The text with one rename added or changed, and without those of concepts not in `names`."""
    added = parse_renames(f"<{old}> = {new}")
    if len(added) != 1:
        raise UserError(f"'{new}' cannot be a name, because it reads as several renames.")
    return "\n".join(
        f"<{before}> = {after}" if re.search("[,;]", before) else f"{before} = {after}"
        for before, after in (parse_renames(text) | added).items()
        if before in names and before != after
    )


def _widths(concepts: ConceptSet) -> list[int]:
    return [rows.shape[-1] for _, rows in sorted(concepts.concepts[0].vectors.items())]


def _describe(concepts: ConceptSet) -> str:
    return f"{concepts.family} ({' and '.join(map(str, _widths(concepts)))} wide)"
