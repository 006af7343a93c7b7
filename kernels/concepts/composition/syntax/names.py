r"""`<name>`, and the backslash that keeps a sign as text, as in `\<`."""

import re
import unicodedata
from difflib import get_close_matches

from ....errors import UserError
from ...concept import Concept, ConceptSet
from .text import LETTER, NAMED, WORD_END, PromptText, outline_of

WIDE_OPENING, WIDE_CLOSING = "\uff1c\ufe64", "\uff1e\ufe65"
QUOTES_OPENING, QUOTES_CLOSING = "\u300a\u3008\u27e8\u00ab\u2039", "\u300b\u3009\u27e9\u00bb\u203a"
WIDE = WIDE_OPENING + WIDE_CLOSING
ESCAPE_OR_OPENING = re.compile(rf"\\[()<>:\uff1a{WIDE}{QUOTES_OPENING}]|[<{WIDE_OPENING}]")
BRACKETED = re.compile(rf"[<{WIDE_OPENING}]([^<>{WIDE}]*)[>{WIDE_CLOSING}]")
# A name may itself hold full-width brackets, so the plain ones are tried first.
SPELLINGS = (re.compile("<([^<>]*)>"), BRACKETED, re.compile("<<([^<>]*)>>"))

NUMBERED = "c[0-9]+"  # what concepts are called until they are named
NAME_START = re.compile("(?!3[ ,.!])[\\w#@\u2600-\u27bf\U0001f000-\U0001faff]")  # but not "<3 you"
UNCLOSED = rf"(?<![{LETTER}0-9_])(?<!>.)<[^\W\d_](?![/\\<])"  # not x<y, >.<a or <o/
UNOPENED = r"(?<![\w/])[^\W\d_][^\W_]\w*>(?!\w)"  # not cats>dogs, </div> or o_o>
PHRASE_START = r"(?:^|[,(\[\n]|\b(?:AND|AND_PERP|of|an?)\b)"
PHRASE_END = r"(?:$|[,:)\]\n]|AND|MASK|AREA|STEPS)"


class Names:
    """What may stand between angle brackets."""

    def __init__(self, concepts: ConceptSet | None) -> None:
        self.concepts, self.known = concepts, concepts.names if concepts else []
        self._forms = [_comparable(name) for name in self.known]

    def find(self, typed: str) -> Concept | None:
        """The concept of that very name, or else the only one that differs just in its form."""
        if self.concepts is None:
            return None
        if typed.strip() in self.known:
            return self.concepts.concepts[self.known.index(typed.strip())]
        if self._forms.count(form := _comparable(typed)) == 1:
            return self.concepts.concepts[self._forms.index(form)]
        return None

    def is_meant(self, typed: str) -> bool:
        """Whether this is meant as a name, unlike the "b" of "a < b > c"."""
        inner = outline_of(typed)
        if NAME_START.match(inner) and "\n" not in inner and not inner.endswith(" "):
            return True
        numbered = re.fullmatch(NUMBERED, inner.strip(), re.IGNORECASE)
        return bool(numbered or get_close_matches(_comparable(typed), self._forms, 1, 0.75))

    def refuse(self, typed: str) -> None:
        name = typed.strip()
        if self.concepts is None:
            raise UserError(rf"<{name}> needs the `concepts` input. For plain text, write \<.")
        self.concepts.index(name)


class UnknownNames(Names):
    """For a set that is not there yet: all that could be a name is one, or only what has to be."""

    def __init__(self, generous: bool) -> None:
        super().__init__(None)
        self.generous = generous

    def find(self, typed: str) -> Concept | None:
        meant = self.is_meant(typed) or (self.generous and typed.strip())
        return Concept(typed, {}) if meant else None


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split()))


def read_names(text: PromptText, names: Names) -> None:
    """Put each concept in its name's place, and take the escapes out."""
    place = 0
    while match := ESCAPE_OR_OPENING.search(text.typed, place):
        place = _read_escape(text, match) if len(match[0]) > 1 else _read_name(text, match, names)


def _read_escape(text: PromptText, match: re.Match[str]) -> int:
    start, end = match.span()
    text.blank(start, end)
    if (sign := match[0][1]) not in "()":  # those are for the text encoder to take out
        apart = sign == ":" and text.typed.endswith("embedding", 0, start)
        text.replace(start, end, " :" if apart else sign)
    if bracketed := BRACKETED.match(text.typed, start + 1):
        text.blank(bracketed.end() - 1, bracketed.end())
    return end


def _read_name(text: PromptText, opening: re.Match[str], names: Names) -> int:
    start = opening.start()
    matches = [match for each in SPELLINGS if (match := each.match(text.typed, start))]
    for match in matches:
        if (concept := names.find(match[1])) is not None:
            text.replace(*match.span(), concept)
            text.blank(*match.span(), NAMED)
            return match.end()
    if matches and names.is_meant(matches[-1][1]):
        try:
            names.refuse(matches[-1][1])
        except UserError as error:
            text.fail(start, str(error))
    return opening.end()


def refuse_stray_names(text: PromptText, names: Names) -> None:
    """What is left of a name that lacks a bracket, or both, or has the wrong ones."""
    outline = text.outline
    name = "|".join([*(re.escape(outline_of(known)) for known in names.known), NUMBERED])
    if stray := re.search(rf"{UNCLOSED}|<(?:(?:{name}){WORD_END}|{NAMED})", outline):
        text.fail(stray.start(), r"This name lacks its closing '>'. For plain text, write \<.")
    unopened = rf"(?<![{LETTER}0-9_])(?:{name})>|(?<={NAMED})>(?![\W_]?<)"
    if stray := re.search(unopened, outline) or re.search(UNOPENED, outline):
        text.fail(stray.start(), r"This name lacks its opening '<'. For plain text, write \>.")
    quoted = rf"[{QUOTES_OPENING}] *(?:{name}) *[{QUOTES_CLOSING}>]|&lt;(?:{name})&gt;"
    if stray := re.search(quoted, outline):
        advice = r"For plain text, put \ before the first bracket."
        text.fail(stray.start(), f"A concept's name stands between < and >. {advice}")
    bare = rf"{PHRASE_START}(?: *[<>])? *({NUMBERED})(?=(?: *[<>])? *{PHRASE_END})"
    for stray in re.finditer(bare, outline):
        if stray[1] in names.known:
            advice = f"For plain text, write {stray[1].upper()}."
            text.fail(stray.start(1), f"The concept is written <{stray[1]}>. {advice}")
