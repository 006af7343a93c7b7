"""MASK(1), MASK(0 0.5, 0 1), AREA(0 0.5, 0 1) and STEPS(0, 0.5)."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from torch import Tensor

from ..regions import Area, Box, Region
from .text import LETTER, UNSIGNED, WORD_END, WORD_START, PromptText, enclosed

BOUND = rf"\s*([-+]?{UNSIGNED})\s*"
SPAN = rf"\s*([-+]?{UNSIGNED})\s+([-+]?{UNSIGNED})\s*"
ARGUMENTS = {
    "MASK": re.compile(rf"\s*([0-9])\s*|{SPAN}(?:,{SPAN})?"),
    "AREA": re.compile(f"{SPAN}(?:,{SPAN})?"),
    "STEPS": re.compile(f"{BOUND},{BOUND}"),
}
USAGE = {
    "MASK": "MASK takes the number of a mask input, as in MASK(1), or a region's edges as "
    "MASK(left right, top bottom). MASK(0 0.5, 0 1) is the left half.",
    "AREA": "AREA takes a region's edges as AREA(left right, top bottom). "
    "AREA(0 0.5, 0 1) is the left half.",
    "STEPS": "STEPS takes a start and a later end from 0 to 1, as in STEPS(0, 0.5).",
}
# With the first key missed, and as other tools have it.
ALSO_CALLED = {
    "MASK": ("ASK", "IMASK", "FEATHER", "REGION"),
    "AREA": ("REA",),
    "STEPS": ("TEPS", "TIMESTEPS"),
}

CALL = re.compile(rf"{WORD_START}([{LETTER}]+)( *)\((?=([^()]*)(\)?))")
NUMERIC = re.compile(r"(?:mask_|[KS])?[-+.,;%\s]*[0-9][-+0-9.,;:%\s]*")
JOINED = r"(?:[:=]? *[\[{#)]? ?|_)"
UNBRACKETED = {
    "MASK": rf"{WORD_START}(?:MASK{JOINED}|(?i:mask)[_\[])[0-9]{WORD_END}(?![.,][0-9])"
    rf"|{WORD_START}MASK{JOINED}(?:0?\.[0-9]+)[-, ]+[01.]",
    "AREA": rf"{WORD_START}AREA{JOINED}(?:0|0?\.[0-9]+)[-,( ]+[01.]",
    "STEPS": rf"{WORD_START}STEPS?{JOINED}(?:0|0?\.[0-9]+)[-,( ]+[01.]",
}


@dataclass(frozen=True)
class Option:
    place: int
    name: str
    arguments: tuple[str, ...]

    @property
    def field(self) -> str:
        """Of `Term`."""
        return "steps" if self.name == "STEPS" else "mask"

    def value(self, text: PromptText, masks: Mapping[int, Tensor]) -> Region | tuple[float, float]:
        if self.name != "STEPS" and len(self.arguments) > 1:
            return self._box(text)
        if self.name == "MASK":
            if (number := int(self.arguments[0])) not in masks:
                text.fail(self.place, f"No mask is connected as `mask_{number}`.")
            return masks[number]
        start, end = map(float, self.arguments)
        if not 0 <= start < end <= 1:
            text.fail(self.place, USAGE["STEPS"])
        return start, end

    def _box(self, text: PromptText) -> Box:
        edges = list(map(float, self.arguments))
        if not all(0 <= edge <= 1 for edge in edges):
            problem = "A region's edges are shares of the picture from 0 to 1, not pixels."
            text.fail(self.place, f"{problem} {USAGE[self.name]}")
        box = (Area if self.name == "AREA" else Box)(*edges)
        if box.left >= box.right or box.top >= box.bottom:
            text.fail(self.place, f"This region is empty. {USAGE[self.name]}")
        return box


def read_options(text: PromptText) -> list[Option]:
    """The options in their order, each taken out of the text."""
    outline, options = text.outline, []
    partnered = enclosed(outline)
    for match in CALL.finditer(outline):
        word, gap, inner, closing = match.groups()
        if name := _meant(word, not gap, inner):
            arguments = ARGUMENTS[name].fullmatch(inner)
            if word.upper() != name:
                text.fail(match.start(), f"There is no option {word}. {USAGE[name]}")
            doubled = outline.startswith(")", match.end(4)) and match.end(4) not in partnered
            if not arguments or not closing or doubled:
                text.fail(match.start(), USAGE[name])
            text.replace(match.start(), match.end(4), " ")
            text.blank(match.start(), match.end(4), " ")
            options.append(Option(match.start(), name, tuple(filter(None, arguments.groups()))))
    for name, pattern in UNBRACKETED.items():
        if unbracketed := re.search(pattern, text.outline):
            advice = "For plain text, write the word apart and in lower case."
            text.fail(unbracketed.start(), f"{USAGE[name]} {advice}")
    return options


def _meant(word: str, tight: bool, inner: str) -> str | None:
    """The option that a word before parentheses stands for. "Step (1)" is prose."""
    if word in USAGE and tight:
        return word
    if not NUMERIC.fullmatch(inner):
        return None
    upper = word.upper()
    for name, arguments in ARGUMENTS.items():
        close = upper[0] == name[0] and get_close_matches(upper, [name], 1, 0.75)  # not "task"
        if close or sorted(upper) == sorted(name) or word in ALSO_CALLED[name]:
            signs = [upper == name, word == upper, tight, bool(arguments.fullmatch(inner))]
            if sum(signs) > 1 or ("." in inner and (name == "STEPS" or signs[-1])):
                return name
    return None
