"""The prompts that a concept is trained and shown in."""

import re
from collections.abc import Mapping, Sequence

from ..diffusion.backend import Prompt
from ..diffusion.lora import Lora
from ..errors import UserError
from .concept import Concept, Role, Vectors

PLACE = "{}"
GENERIC_WORD = "object"
PLAIN_TEMPLATE = "a photo of a {}"
SUBJECT_TEMPLATES = (
    PLAIN_TEMPLATE,
    "a photo of the {}",
    "a photo of {}",
    "a picture of a {}",
    "an image of a {}",
    "a close-up photo of a {}",
    "a snapshot of the {}",
    "a sharp photo of a {}",
    "a photograph showing a {}",
    "a {}",
    "{}",
)
LOOK_TEMPLATES = (
    "a picture in the style of {}",
    "a painting in the style of {}",
    "a photo in the style of {}",
    "an image in the style of {}",
    "a scene in the style of {}",
    "a close-up in the style of {}",
    "in the style of {}",
)
# The first of each is the plain one, in which a concept is shown and scored.
TEMPLATES: Mapping[Role, Sequence[str]] = {
    "subject": SUBJECT_TEMPLATES,
    "part": SUBJECT_TEMPLATES,
    "look": LOOK_TEMPLATES,
}


def templates_for(roles: Sequence[Role], own: Sequence[str]) -> list[Sequence[str]]:
    """For each concept. Beside subjects, looks keep their own, or the two could end as twins."""
    kept = {"look"} if set(roles) != {"look"} else set()
    return [own if own and role not in kept else TEMPLATES[role] for role in roles]


def templates_of(concept: Concept) -> Sequence[str]:
    return concept.templates or TEMPLATES[concept.role]


def fill(template: str, *phrase: str | Vectors | Lora) -> Prompt:
    before, after = template.split(PLACE)
    return before, *phrase, after


def plain_prompt(concept: Concept) -> Prompt:
    return fill(templates_of(concept)[0], *concept.phrase)


def parse_templates(text: str) -> tuple[str, ...]:
    """One template a line. Blank lines are passed over."""
    return tuple(line.strip() for line in text.splitlines() if line.strip())


def parse_words(text: str) -> tuple[str, ...]:
    """Words or phrases between commas, semicolons or line ends."""
    return tuple(filter(None, map(str.strip, re.split(r"[,;\n]", text))))


def check_template(template: str) -> None:
    if template.count(PLACE) != 1:
        raise UserError(
            f"The template '{template}' needs {PLACE} exactly once, where the concept goes."
        )


def check_word(word: str) -> None:
    if "embedding:" in word or not any(map(str.isalnum, word)):
        raise UserError(
            f"'{word}' is not a word. To start from an embedding, wire it to `concepts`."
        )
