"""AND and AND_PERP."""

import re
from difflib import get_close_matches

from .text import LETTER, WORD_END, WORD_START, PromptText, enclosed

PERPENDICULAR = rf"{WORD_START}(?:AND[\s_-]{{0,3}}PERP|(?i:and_perp)){WORD_END}"
OPERATOR = re.compile(rf"(?P<perpendicular>{PERPENDICULAR})|{WORD_START}AND{WORD_END}")
COMPOUND = re.compile(rf"{WORD_START}((?i:and))(?=([\s_-]{{0,3}})([{LETTER}]+))")
MISTYPED = re.compile(
    rf"(?<=[a-z])AND{WORD_END}|{WORD_START}AND[0-9]*[a-z]"  # a space is missing
    rf"|{WORD_START}(?:_AND|AND_|AAND|ANND|ANDD|ANDAND|ADN|NAD|AN_DPERP|ANDP_ERP){WORD_END}"
    rf"|(?<![{LETTER}])PERP(?![{LETTER}])"
)
OF_OTHER_TOOLS = {"SALT", "TOPK", "ALIGN", "MASK", "NOT", "NEG", "OR", "ORTHO"}  # after "AND_"

CHOICE = "The operators are AND and AND_PERP, with a space on each side."
AS_TEXT = "For plain text, write it in lower case."


def read_operators(text: PromptText) -> list[re.Match[str]]:
    """The operators in their order. A match's group `perpendicular` is set for AND_PERP."""
    outline = text.outline
    operators, inside = list(OPERATOR.finditer(outline)), enclosed(outline)
    exact = {each.start() for each in operators if each["perpendicular"]}
    for match in COMPOUND.finditer(outline):
        if match.start() not in exact and _is_other_operator(*match.groups()):
            hint = " To push away from a term, end it in a weight such as :-0.5."
            negates = match[3].upper() in ("NOT", "NEG")
            text.fail(match.start(), f"{CHOICE}{hint if negates else ''} {AS_TEXT}")
    for operator in operators:
        if operator.start() in inside:
            advice = r"Close them first, write it in lower case, or escape them as \( \)."
            text.fail(operator.start(), f"{operator[0]} cannot stand in parentheses. {advice}")
        text.blank(*operator.span(), " ")
    if mistyped := MISTYPED.search(text.outline):
        text.fail(mistyped.start(), f"{CHOICE} {AS_TEXT}")
    return operators


def _is_other_operator(first: str, gap: str, word: str) -> bool:
    """AND_PREP is one, but AND_MORE is a tag, and in "CHILE AND PERU" a term begins."""
    upper = word.upper()
    shuffled = sorted(upper) == sorted("PERP")
    if "_" in gap:
        near = upper.startswith("PERP") or "PERP".startswith(upper) or shuffled
        if near or get_close_matches(upper, ["PERP"], 1, 0.75):
            return True
        return first == "AND" and (upper in OF_OTHER_TOOLS or word != upper)
    shouted = word == upper and (shuffled or word in ("NOT", "TOPK"))
    return first == "AND" and (upper == "PERP" or shouted)


def refuse_perpendicular(text: PromptText) -> None:
    if match := re.search(PERPENDICULAR, text.outline):
        text.fail(match.start(), "AND_PERP works only in the prompt.")
