"""Numbers that are meant as weights, but are mistyped or stand where none is read.

Prose has colons too. A number after one is told from a weight by the spacing, its size and its
shape: ` :0.5` is how weights are written, and `age: 25` is how prose is.
"""

import re
from dataclasses import dataclass

from .text import NAMED, PromptText

USUAL = 2  # few weights are larger
PROSE = 10  # and after "word: " none is this large

COLON = r"(?:(?<![0-9]):|:(?![0-9]))"  # any but one between digits, as in 16:9
NUMBER = re.compile(
    rf"{COLON}\s*(?P<odd>[-+(\[\"'*=~Oox ]{{0,4}}?)(?:(?P<sign>[-+]+) ?)?"
    r"(?P<digits>[0-9]+(?:\.[0-9]+|,[0-9]{1,2}(?![0-9]))?|\.[0-9]+)"
)
WORD = re.compile(r" ?(?!and\b)[^\W\d_]")
ONLY_NUMBERS = re.compile(r"[-+0-9.,;%e\s]*(?:\)|$)")
EMOTICON = re.compile(
    r"(?<![^\s,])>?[:;=]['^-]?(?:\)+|\(+(?![^\s,.!])(?![-+.\s]*[0-9][0-9.\s]*\)))"  # :) and :-(
    r"|(?:^|,|(?<!\S)>) *:3(?![0-9.]|,[0-9])|, *:0(?=,)"  # tags
)

NO_NUMBER = re.compile(rf"(?<=[\s{NAMED}]):\s*(?:[-+.]+\s*)?$|:[-+ ]?[\u00bc-\u00be\u2150-\u215e]")
NO_RATIO = re.compile(r"(?<=\w[0-9]):[01]\.[0-9]+\s*$")  # cyberpunk 2077:0.7, but not 1:1.5
SMALL = r"(?:[-+]?[01]?\.[0-9]+|[-+][12])"
WRONG_SIGN = re.compile(rf"(?:;(?:[12]|{SMALL})|(?<=[\s{NAMED}])[;=*x\u00d7] ?{SMALL})\s*$")
AFTER_NAME = re.compile(rf"(?<={NAMED}) *\(?{SMALL}\)?\s*$")
AFTER_WORD = re.compile(rf"(?<=\s)\(?(?:0?\.[0-9]+|(?=[-+]){SMALL})\)?\s*$")
LEADING = re.compile(rf"\s*({SMALL}) ?[:*](?! ?[0-9])")

AS_TEXT = r"For plain text, write \:."
ONE_NUMBER = (
    f"A weight is one number that ends its term, as in :-0.5, or an emphasis: (red:1.2). {AS_TEXT}"
)
AFTER_A_COLON = "A weight follows a colon at its term's end, as in :-0.5. If this is text, add :1."


def blank_emoticons(text: PromptText) -> None:
    """Their colons start no weight, and their parentheses have no partner."""
    for match in EMOTICON.finditer(text.outline):
        text.blank(*match.span())


def is_spaced_as_prose(typed: str, colon: int) -> bool:
    """With a space after it. A full-width colon brings its own."""
    wide = typed[colon] != ":" and not typed[colon - 1].isspace()
    return wide or typed[colon + 1].isspace()


@dataclass(frozen=True)
class ColonAndNumber:
    """One that is not read as a weight. `match` is of NUMBER, and ends with its term."""

    match: re.Match[str]
    typed: str

    @property
    def is_meant_as_weight(self) -> bool:
        if odd := self.match["odd"].strip():  # :[0.5] and :O.5, but not 'a sign: "2 for 1"'
            return self.size <= USUAL and (self.marked or "-" in odd) and not self.followed_by(WORD)
        prose = is_spaced_as_prose(self.typed, self.match.start())
        if self.followed_by(":[0-9]") and self.size >= 1 and not self.match["sign"]:  # ratio:16:9
            return self.apart and not prose and self.size <= USUAL
        if prose:
            return self._is_meant_despite_the_space()
        if self.followed_by(r"[^\W\d_]") and not self.marked:  # style:3d, but not :1e-1
            return self.followed_by(ONLY_NUMBERS)
        if self.apart:
            return not self._is_emoticon()
        likely = self.marked and self.size < PROSE and not self.followed_by(WORD)
        return likely or self.size <= USUAL or self.followed_by(ONLY_NUMBERS)

    def _is_meant_despite_the_space(self) -> bool:
        if self.followed_by("[.,][0-9]") and self.size >= 1:  # sizes: 1,2,3
            return False
        if self.apart and self.followed_by(ONLY_NUMBERS):
            return True
        if self.size > USUAL or not self.marked:
            return False
        sure = "." in self.match["digits"] and (self.apart or bool(self.match["sign"]))
        return sure or not self.followed_by(WORD)  # height: 1.8 m

    def _is_emoticon(self) -> bool:
        surprised = self.match[0] == ":0" and (self.followed_by(WORD) or self.followed_by(r"\s*$"))
        return self.before != NAMED and (self.match[0] == ":3" or surprised)

    @property
    def size(self) -> float:
        return float(self.match["digits"].replace(",", "."))

    @property
    def marked(self) -> bool:
        """With a sign or decimals, as few numbers in prose are."""
        return bool(self.match["sign"]) or not self.match["digits"].isdigit()

    @property
    def before(self) -> str:
        return self.match.string[self.match.start() - 1] if self.match.start() else " "

    @property
    def apart(self) -> bool:
        """Whether no word leads up to the colon."""
        return self.before.isspace() or self.before == NAMED

    def followed_by(self, pattern: str | re.Pattern[str]) -> bool:
        match = self.match
        return bool(re.compile(pattern).match(match.string, match.end(), match.endpos))


def meant_as_weights(text: PromptText, outline: str, start: int, end: int) -> list[int]:
    """The places of the colons in that stretch that are followed by what should be a weight."""
    found = (ColonAndNumber(match, text.typed) for match in NUMBER.finditer(outline, start, end))
    return [each.match.start() for each in found if each.is_meant_as_weight]


def refuse_lost_weight(text: PromptText, outline: str, start: int, end: int, alone: bool) -> None:
    """For a term without a weight. One `alone` may well end in a number: "exposure -0.5"."""
    if match := NO_RATIO.search(outline, start, end):
        text.fail(match.start(), f"After a digit, a weight needs a space first. {AS_TEXT}")
    for pattern in (WRONG_SIGN, AFTER_NAME) if alone else (WRONG_SIGN, AFTER_NAME, AFTER_WORD):
        if match := pattern.search(outline, start, end):
            text.fail(match.end() - len(match[0].lstrip()), AFTER_A_COLON)
    if match := LEADING.match(outline, start, end):
        text.fail(match.start(1), AFTER_A_COLON)
