"""The composer's language: `a photo of <c1> AND a field :0.7 AND_PERP fog MASK(1) STEPS(0, 0.5)`.

A near miss of any of it is read as it was meant, or refused with its place. Each step blanks out
what it has read, so that a name or an emoticon is never taken for syntax by a later one.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from ...diffusion.backend import Prompt
from ...errors import UserError
from ...limits import Limit
from ..concept import ConceptSet
from .syntax.embeddings import EmbeddingCheck, read_embeddings
from .syntax.names import Names, UnknownNames, read_names, refuse_stray_names
from .syntax.operators import read_operators, refuse_perpendicular
from .syntax.options import read_options
from .syntax.stray_weights import blank_emoticons
from .syntax.text import CHARACTERS, PromptText
from .syntax.weights import Weights, read_emphasis
from .terms import Term

__all__ = ["CHARACTERS", "TERMS", "check_prompts", "check_syntax", "parse_negative", "parse_terms"]

TERMS = Limit(256, "terms", "Each costs a pass of the model in every step, so use fewer.")


def parse_terms(
    text: str,
    concepts: ConceptSet | None = None,
    masks: Mapping[int, Tensor] | None = None,
    check_embedding: EmbeddingCheck | None = None,
) -> list[Term]:
    """The terms of a prompt, in their order. `masks` are those that `MASK(n)` may name."""
    return _terms(_outlined(text, "prompt", Names(concepts), check_embedding), masks or {})


def parse_negative(
    text: str, concepts: ConceptSet | None = None, check_embedding: EmbeddingCheck | None = None
) -> Prompt:
    """A single prompt. As in A1111, AND and a term's weight are only text here."""
    return _negative(_outlined(text, "negative", Names(concepts), check_embedding))


def check_syntax(prompt: str, negative: str, has_concepts: bool, masks: Collection[int]) -> None:
    """Refuse what is wrong whichever concepts, masks and embeddings will arrive."""
    unknown: list[Names] = [UnknownNames(generous=True), UnknownNames(generous=False)]
    _rehearse(prompt, negative, unknown if has_concepts else [Names(None)], masks)


def check_prompts(prompt: str, negative: str, concepts: ConceptSet | None) -> None:
    """Refuse what is wrong with concepts of these names, whichever masks and embeddings arrive."""
    _rehearse(prompt, negative, [Names(concepts)], range(10))


def _rehearse(prompt: str, negative: str, readings: list[Names], masks: Collection[int]) -> None:
    stand_ins = dict.fromkeys(masks, torch.empty(0))
    _read_any(readings, lambda names: _terms(_outlined(prompt, "prompt", names), stand_ins))
    _read_any(readings, lambda names: _negative(_outlined(negative, "negative", names)))


def _read_any(readings: list[Names], read: Callable[[Names], object]) -> None:
    """Raises the first reading's error, unless one of them has none."""
    errors = []
    for names in readings:
        try:
            read(names)
        except UserError as error:
            errors.append(error)
        else:
            return
    raise errors[0]


def _outlined(
    typed: str, label: str, names: Names, check: EmbeddingCheck | None = None
) -> PromptText:
    """The steps that the prompt and the negative share."""
    text = PromptText(typed, label)
    read_names(text, names)
    read_embeddings(text, check)
    refuse_stray_names(text, names)
    blank_emoticons(text)
    return text


def _terms(text: PromptText, masks: Mapping[int, Tensor]) -> list[Term]:
    operators = read_operators(text)
    TERMS.check(len(operators) + 1, "The prompt")
    options = read_options(text)
    read_emphasis(text)
    weights, terms = Weights(text), []
    for before, after in zip([None, *operators], [*operators, None], strict=True):
        start, end = before.end() if before else 0, after.start() if after else len(text.typed)
        values: dict[str, Any] = {}
        for option in (each for each in options if start <= each.place < end):
            if option.field in values:
                kind = "MASK or AREA" if option.field == "mask" else option.name
                text.fail(option.place, f"A term takes only one {kind}.")
            values[option.field] = option.value(text, masks)
        weight, end = weights.read(start, end, alone=not operators)
        prompt, values["concepts"] = text.prompt(start, end), text.concepts(start, end)
        if not (prompt or values["concepts"]) and (operator := before or after):
            side = "after" if before else "before"
            text.fail(operator.start(), f"{operator[0]} needs some text {side} it.")
        terms.append(Term(prompt, weight, bool(before and before["perpendicular"]), **values))
    return terms


def _negative(text: PromptText) -> Prompt:
    refuse_perpendicular(text)
    if options := read_options(text):
        text.fail(options[0].place, f"{options[0].name} works only in the prompt.")
    read_emphasis(text)
    Weights(text).check_emphasis()
    return text.prompt(0, len(text.typed))
