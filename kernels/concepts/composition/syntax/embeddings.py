"""`embedding:name`. The host's tokenizer loads it, and drops without a word what it cannot load."""

import re
from collections.abc import Callable

from ....errors import UserError
from .text import NAMED, WORD_END, WORD_START, PromptText

# Raises a UserError that says why, if the file of that name would not reach the text encoder.
EmbeddingCheck = Callable[[str], None]

MENTION = re.compile(
    rf"{WORD_START}(?i:embedd?ings?) ?:(?P<gap>\s*)"
    rf"(?:(?!AND(?:_PERP)?{WORD_END})(?P<name>[^\s()<>\[\]:,;{NAMED}]+))?"
)
WHOLE_WORD = re.compile(r"(?:\\[()]|[^\s()<\[:]){1,255}")  # all that the host takes for the name


def read_embeddings(text: PromptText, check: EmbeddingCheck | None) -> None:
    """With a `check`, each one is known to load, and is spelled as the host needs it."""
    outline, place = text.outline, 0
    while match := MENTION.search(outline, place):
        place = match.end()
        exact = text.typed.startswith("embedding:", match.start())
        certain = exact or not match["gap"]  # "Word embeddings: a chart" may be prose
        if match["name"] is None:
            if exact:
                text.fail(match.start(), "`embedding:` needs a file's name after it.")
        elif check is None:
            if certain:
                text.blank(match.start(), place, NAMED)
        else:
            try:
                place = _read(text, match, check)
            except UserError as error:
                if certain:
                    advice = r" For plain text, write embedding\:." if match["gap"] else ""
                    text.fail(match.start(), f"{error}{advice}")


def _read(text: PromptText, match: re.Match[str], check: EmbeddingCheck) -> int:
    """A comma or a full stop ends the name, unless a file's name holds it."""
    start, errors = match.start("name"), []
    whole = word[0].rstrip(",") if (word := WHOLE_WORD.match(text.typed, start)) else match["name"]
    for length in dict.fromkeys(map(len, (whole, match["name"], match["name"].rstrip(".!?")))):
        end = start + length
        name = text.typed[start:end]
        try:
            check(name.replace(r"\(", "(").replace(r"\)", ")"))
        except UserError as error:
            errors.append(error)
        else:
            text.replace(match.start(), end, f" embedding:{name} ")
            text.blank(match.start(), end, NAMED)
            return end
    raise errors[0]
