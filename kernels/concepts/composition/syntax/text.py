"""A prompt while it is being read."""

import re
import unicodedata
from collections.abc import Iterator
from functools import reduce
from typing import NoReturn

from ....diffusion.backend import Prompt, Vectors
from ....diffusion.lora import Lora
from ....errors import UserError
from ....limits import Limit
from ...concept import Concept

CHARACTERS = Limit(100_000, "characters", "Shorten it.")

# In an outline: a concept or an embedding, and text that is known to be no syntax.
NAMED, PLAIN = "\0", "\1"
# Latin, Greek and Cyrillic. Other scripts may put no space between a word and AND.
LETTER = "A-Za-z\u00c0-\u024f\u0370-\u052f\u1e00-\u1fff"
WORD_START, WORD_END = f"(?<![{LETTER}_])", f"(?![{LETTER}_0-9])"
UNSIGNED = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"

# What other keyboards type for a sign, where Unicode does not count it as a form of that sign.
LOOK_ALIKES = {"-": "\u2212\u30fc", ":": "\u2236\ua789", ".": "\u3002\u066b", ",": "\u3001\u060c"}


class PromptText:
    """Syntax is looked for in `outline`, and the text encoder gets `parts`.

    Both have a place for each typed character. The outline is in plain ASCII where it can be, with
    what has been read blanked out. The parts stay as they were typed unless they are syntax.
    """

    def __init__(self, typed: str, label: str) -> None:
        CHARACTERS.check(len(typed), f"The {label}")
        self.typed, self.label = typed, label
        self.parts: list[str | Concept] = list(typed)
        self._outline = list(outline_of(typed))

    @property
    def outline(self) -> str:
        return "".join(self._outline)

    def blank(self, start: int, end: int, filler: str = PLAIN) -> None:
        self._outline[start:end] = filler * (end - start)

    def replace(self, start: int, end: int, part: str | Concept) -> None:
        self.parts[start:end] = [part, *[""] * (end - start - 1)]

    def concepts(self, start: int, end: int) -> tuple[Concept, ...]:
        return tuple(dict.fromkeys(p for p in self.parts[start:end] if isinstance(p, Concept)))

    def prompt(self, start: int, end: int) -> Prompt:
        """That stretch as runs of text and vectors, without the space around it, then its LoRAs."""
        runs: list[str | Vectors] = []
        pieces, loras = [""], []  # the run so far, cut before and after each trigger
        for part in self.parts[start:end]:
            if isinstance(part, str):
                pieces[-1] += part
                continue
            for piece in part.phrase:
                if isinstance(piece, Lora):
                    loras.append(piece)
                elif isinstance(piece, str):
                    pieces += [_as_words(piece), ""]
                else:
                    text = reduce(_joined, pieces)
                    runs += [text if runs else text.lstrip(), piece]
                    pieces = [""]
        text = reduce(_joined, pieces)
        runs.append(text.rstrip() if runs else text.strip())
        return [*(run for run in runs if run != ""), *loras]

    def fail(self, place: int, problem: str) -> NoReturn:
        before = self.typed[:place]
        line, column = before.count("\n") + 1, place - before.rfind("\n")
        excerpt = self.typed[place : place + 24].splitlines()[0]
        raise UserError(
            f"In the {self.label} at line {line}, column {column} ('{excerpt}'): {problem}"
        ) from None


def _as_words(trigger: str) -> str:
    """With nothing in it that the host's tokenizer acts on."""
    return re.sub(r"\\?([()])", r"\\\1", trigger).replace("embedding:", "embedding :")


def _joined(left: str, right: str) -> str:
    """Two words get a space between them and nothing else does, as language models read each."""
    if left.endswith(" "):
        return left + right.lstrip(" ")
    return f"{left} {right}" if left[-1:].isalnum() and right[:1].isalnum() else left + right


def outline_of(text: str) -> str:
    return text.translate({ord(character): _plain_form(character) for character in set(text)})


def _plain_form(character: str) -> str:
    category, form = unicodedata.category(character), unicodedata.normalize("NFKC", character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category == "Pd":
        return "-"
    if category == "Cf" or (character.isspace() and character != "\n"):
        return " "
    if category.startswith("M"):  # part of a word, which a regular expression does not know
        return "\u00e9" if character < "\u0370" else "\u0915"
    form = form if len(form) == 1 and category != "No" else character
    return next((sign for sign, others in LOOK_ALIKES.items() if form in others), form)


def pairs(outline: str, brackets: str = "()") -> Iterator[tuple[int, int]]:
    """The places of brackets that close each other, the inner ones first."""
    openings = []
    for match in re.finditer(f"[{re.escape(brackets)}]", outline):
        if match[0] == brackets[0]:
            openings.append(match.start())
        elif openings:
            yield openings.pop(), match.start()


def enclosed(outline: str, brackets: str = "()") -> set[int]:
    """The places from an opening bracket to its partner. One without a partner is only text."""
    places: set[int] = set()
    for opening, closing in sorted(pairs(outline, brackets)):
        if opening not in places:
            places.update(range(opening, closing + 1))
    return places
