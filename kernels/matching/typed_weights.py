"""Weights as people type them: what was meant, or an error where there are two readings."""

import re

from ..errors import UserError

FULL_WIDTH = {code + 0xFEE0: chr(code) for code in range(ord("!"), ord("~") + 1)}
# The commas of Chinese, Japanese and Arabic are never decimal. Arabic has a point of its own.
SIGNS = FULL_WIDTH | str.maketrans(
    {"\uff0c": ";", "\u3001": ";", "\u060c": ";", "\u061b": ";", "\u066b": ".", "\u2212": "-"}
)
BRACKETS = ("[]", "()", "{}")
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
WEIGHT = re.compile(rf"(?P<number>{NUMBER})(?:/(?P<divisor>{NUMBER}))?%?")
DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+%?")
THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def typed_weights(text: str, count: int) -> list[float]:
    """However many there are. `count`, the number expected, only tells `1,5` from `1, 5`."""
    words = _words(text, count)
    weights = [_value(word) for word in words]
    if len({word.endswith("%") for word, weight in zip(words, weights, strict=True) if weight}) > 1:
        raise UserError("Write all the weights with a %, or none.")
    return weights


def _words(text: str, count: int) -> list[str]:
    """One for each weight, with a point for decimals.

    A comma between digits is decimal where something else stands between the weights, as in
    `0,7 0,3`. Otherwise it separates them, as does the slash in `70/30`.
    """
    text = text.translate(SIGNS).strip()
    if text[:1] + text[-1:] in BRACKETS:
        text = text[1:-1]
    text = re.sub(r" (?=[%/])|(?<=/) ", "", " ".join(text.split()))
    between = text.split(":") if ":" in text else re.split("[ ;]", text)  # 1:2:1 is a ratio
    parts = [part for each in between if (part := each.strip(", "))]
    if len(parts) == 1 and count > 1:
        return _split(parts[0], "," if "," in parts[0] else "/")
    grouped = [part for part in parts if THOUSANDS.fullmatch(part)]
    if grouped and not all("," in part for part in parts):
        raise _two_readings(grouped[0], "a whole number or a decimal")
    dotted = (part.replace(",", ".") if DECIMAL_COMMA.fullmatch(part) else part for part in parts)
    return [word for part in dotted for word in _split(part, ",")]


def _split(part: str, separator: str) -> list[str]:
    words = list(filter(None, part.split(separator)))
    if "," in part and any(re.fullmatch(r"0\d+", word) for word in words[1:]):
        raise _two_readings(part, "one number or several")
    return words


def _two_readings(part: str, readings: str) -> UserError:
    return UserError(
        f"'{part}' could be {readings}. Write the weights without commas, with spaces between "
        "them and a point for decimals."
    )


def _value(word: str) -> float:
    found = WEIGHT.fullmatch(word)
    if not found or not (divisor := float(found["divisor"] or 1)):
        raise UserError(f"Write the weights as numbers, such as 1 2 1. '{word}' is not one.")
    return float(found["number"]) / divisor
