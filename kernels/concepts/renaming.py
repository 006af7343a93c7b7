"""Names for concepts, and the text that gives them.

`c1 = boot` renames whichever concept arrives as c1. `#3fa9c2d1e0b4 = boot` names the concept of
that identity, and means nothing to a set without it.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from ..errors import UserError
from .concept import IDENTITY_LENGTH, Concept, ConceptSet, numbered_name

NAME = re.compile(r"[^<>\w]*\w[^<>]*")
NUMBERED = re.compile(r"c\d+(_\d+)*")
IDENTITY = re.compile(rf"#[0-9a-f]{{{IDENTITY_LENGTH}}}")
ARROW = re.compile(r"=>?|->")
# A comma ends a pair only where another pair follows, so a new name may hold commas.
PAIR_BREAK = re.compile(rf"\n|[,;](?=(?:\s*<[^<>]+>\s*|[^,;<>\n]+)(?:{ARROW.pattern}))")


def is_named(concept: Concept) -> bool:
    """Whether someone has chosen its name."""
    return not (concept.name_is_suggested or NUMBERED.fullmatch(concept.name))


def renamed(concepts: ConceptSet, names: Mapping[str, str], suggested: bool = False) -> ConceptSet:
    """All names change at once, so two concepts can swap theirs."""
    named = list(concepts.concepts)
    for old, new in names.items():
        index = concepts.index(old)
        named[index] = replace(named[index], name=new, name_is_suggested=suggested)
    edited = replace(concepts, concepts=tuple(named), training=None)
    for name in names.values():
        if edited.names.count(name) > 1:
            raise UserError(f"Two concepts would be named <{name}>. Give each its own name.")
    return edited


def new_names(concepts: ConceptSet, renames: Mapping[str, str]) -> dict[str, str]:
    """The renames that concern this set, by old name. One by identity outranks one by name."""
    # A set that was saved as `c1 = boot` left it may come back through the same line.
    done = {(numbered_name(k), name) for k, name in enumerate(concepts.names)}
    by_name = {
        old: new
        for old, new in renames.items()
        if old in concepts.names or not (IDENTITY.fullmatch(old) or (old, new) in done)
    }
    holders = {f"#{concept.identity}": concept.name for concept in reversed(concepts.concepts)}
    return by_name | {holders[old]: new for old, new in renames.items() if old in holders}


def parse_renames(text: str) -> dict[str, str]:
    """New names by old name or identity, from `old = new` pairs on lines or between commas."""
    renames = {}
    for pair in filter(None, (pair.strip(" \t\r,;") for pair in PAIR_BREAK.split(text))):
        names = [side.strip().removeprefix("<").removesuffix(">") for side in ARROW.split(pair)]
        names = [name.strip() for name in names]
        if len(names) != 2 or not all(map(NAME.fullmatch, names)) or IDENTITY.fullmatch(names[1]):
            raise UserError(
                f"Cannot read '{pair}' as a rename. Write it as `c1 = wheat field`. "
                "A name needs a letter or digit, and cannot hold <, > or =."
            )
        if names[0] in renames:
            raise UserError(f"<{names[0]}> is renamed twice. Remove one of the two.")
        renames[names[0]] = names[1]
    return renames


def with_name(text: str, concept: Concept, name: str) -> str:
    """The text, changed so that it gives that concept the name. Other lines keep their meaning."""
    identity, renames = f"#{concept.identity}", parse_renames(text)
    added = parse_renames(f"{identity} = {name}")
    if len(added) != 1:
        raise UserError(f"'{name}' cannot be a name, because it reads as several renames.")
    renames |= added
    if renames[identity] == renames.get(concept.name, concept.name):
        del renames[identity]
    return "\n".join(f"{in_a_list(old)} = {new}" for old, new in renames.items())


def in_a_list(name: str) -> str:
    """In brackets, if it would read as several."""
    return f"<{name}>" if re.search("[,;]", name) else name
