"""Trigger words in people's captions."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

PLACEHOLDER = re.compile(r"\[(?:trigger|name)\]")  # ai-toolkit puts the trigger in its place


def holds_words(caption: str, words: str) -> bool:
    return any(_mentions(unicodedata.normalize("NFC", caption), words))


def with_trigger(caption: str, trigger: str, former: str = "") -> str:
    """Unchanged if it has the trigger. Else that takes the place of `former`, or goes in front.

    The `dog` of a former `sks dog` is no trigger yet.
    """
    caption = PLACEHOLDER.sub(lambda _: trigger, caption)
    composed = unicodedata.normalize("NFC", caption)
    old = [found.span() for found in _mentions(composed, former)]
    for start, end in (found.span() for found in _mentions(composed, trigger)):
        if not any(a <= start and end <= b and (a, b) != (start, end) for a, b in old):
            return caption
    if not old:
        return f"{trigger}, {caption}" if caption else trigger
    for start, end in reversed(old):
        composed = composed[:start] + trigger + composed[end:]
    return composed


def own_trigger(words: str, captions: Sequence[str]) -> str:
    """What stands for a kohya folder's words in all its captions: `sks` may, for `10_sks dog`."""
    written = list(filter(None, captions))
    shared = (c for c in (words, *words.split()[:1]) if all(holds_words(t, c) for t in written))
    return next(shared, words)


def _mentions(text: str, words: str) -> Iterator[re.Match[str]]:
    """In any case, and with `_` for a space. `cat` is not in `catalogue`, but 猫 is in 一只猫."""
    pieces = unicodedata.normalize("NFC", words).replace("_", " ").split()
    if not pieces:
        return
    for found in re.finditer(r"(?:[^\S\n]|_)+".join(map(re.escape, pieces)), text, re.IGNORECASE):
        edges = (text[max(at - 1, 0) : at + 1] for at in found.span())
        if not any(len(pair) == 2 and all(map(_is_spaced, pair)) for pair in edges):
            yield found


def _is_spaced(character: str) -> bool:
    """Scripts with upper and lower case put spaces between their words."""
    return character.isdigit() or character.lower() != character.upper()
