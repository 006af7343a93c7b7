"""A term's `:0.7`, and the weight of an emphasis such as `(red:1.2)`."""

import math
import re

from .stray_weights import (
    AS_TEXT,
    COLON,
    NO_NUMBER,
    ONE_NUMBER,
    PROSE,
    USUAL,
    is_spaced_as_prose,
    meant_as_weights,
    refuse_lost_weight,
)
from .text import NAMED, UNSIGNED, PromptText, enclosed, pairs

SIGNED = rf"(?:(?P<sign>[-+])\s*)?(?P<digits>{UNSIGNED})"
WEIGHT = re.compile(rf"{COLON}\s*(?P<wrapped>\(\s*)?{SIGNED}\s*(?(wrapped)\)\s*)")
EMPHASIS = re.compile(rf":\s*{SIGNED}(?:e[-+]?[0-9]+)?\s*\)")
EMPHASIS_START = re.compile(rf"\((?=[\w{NAMED}])")
WIDE_FULL_STOP = "\u3002"


def read_emphasis(text: PromptText) -> None:
    """The host reads it only in ASCII, so one from another keyboard is written out for it."""
    outline = text.outline
    openings = {closing: opening for opening, closing in pairs(outline)}
    for match in EMPHASIS.finditer(outline):
        start, closing = match.start(), match.end() - 1
        if (opening := openings.get(closing)) is None:
            continue
        text.blank(start, closing)
        ratio = outline[start - 1].isdigit() and outline[start + 1].isdigit()
        typed = text.typed[opening] + text.typed[start : match.end()]
        unread = not typed.isascii() or re.search(r"[-+]\s", typed)
        if unread and not ratio and _is_marked(match) and float(match["digits"]) < PROSE:
            text.replace(opening, opening + 1, "(")
            text.replace(start, match.end(), "".join(match[0].split()))


class Weights:
    """Reads them once all else has been blanked out."""

    def __init__(self, text: PromptText) -> None:
        self.text, self.outline = text, text.outline
        self.parenthesised = enclosed(self.outline)
        self.scheduled = enclosed(self.outline, "[]")  # A1111's [cat:dog:0.5] is text to the host

    def read(self, start: int, end: int, alone: bool) -> tuple[float, int]:
        """That term's weight, and where its text ends. It may be `alone` in its prompt."""
        colon = self.outline.rfind(":", start, end)
        match = WEIGHT.fullmatch(self.outline, colon, end) if colon >= 0 else None
        rest = colon if match else end
        for place in meant_as_weights(self.text, self.outline, start, rest):
            if place not in self.scheduled:
                self.text.fail(place, ONE_NUMBER)
        if empty := NO_NUMBER.search(self.outline, start, rest):
            self.text.fail(empty.start(), ONE_NUMBER)
        if match is None:
            refuse_lost_weight(self.text, self.outline, start, end, alone)
        if match is None or self._is_prose(match):
            return 1.0, end
        self._refuse_if_doubtful(match, start)
        return float((match["sign"] or "") + match["digits"]), colon

    def check_emphasis(self) -> None:
        """For a text whose only weights are those in parentheses."""
        for place in meant_as_weights(self.text, self.outline, 0, len(self.outline)):
            if place in self.parenthesised and place not in self.scheduled:
                self.text.fail(place, ONE_NUMBER)

    def _follows_a_label(self, colon: int) -> bool:
        return is_spaced_as_prose(self.text.typed, colon) and self.outline[colon - 1] != NAMED

    def _is_prose(self, match: re.Match[str]) -> bool:
        """As "age: 25" and "step: (1)" are."""
        sentence = not match["sign"] and self.text.typed[match.end("digits") - 1] == WIDE_FULL_STOP
        counted = bool(match["wrapped"]) and not _is_marked(match)
        large = float(match["digits"]) >= PROSE
        return self._follows_a_label(match.start()) and (large or sentence or counted)

    def _refuse_if_doubtful(self, match: re.Match[str], start: int) -> None:
        colon, size, fail = match.start(), float(match["digits"]), self.text.fail
        if self._follows_a_label(colon) and size > USUAL + _is_marked(match):  # rating: 4.5
            number = (match["sign"] or "") + match["digits"]
            fail(colon, f"For a weight, write :{number} with a space only before it. {AS_TEXT}")
        if not math.isfinite(size):
            fail(colon, "This weight is too large.")
        if re.fullmatch("0[0-9]+", match["digits"]):
            fail(colon, f"This weight may lack its decimal point. {AS_TEXT}")
        if not self.outline[colon - 1].isspace():  # (red:1.2
            for opening in EMPHASIS_START.finditer(self.outline, start, colon):
                if opening.start() not in self.parenthesised:
                    fail(opening.start(), r"This '(' lacks its ')'. For plain text, write \(.")


def _is_marked(match: re.Match[str]) -> bool:
    return bool(match["sign"]) or "." in match["digits"]
