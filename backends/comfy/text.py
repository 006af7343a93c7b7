"""Prompts with concept vectors in them, for the host's CLIP."""

from typing import Any

from comfy.sd import CLIP
from comfy.sd1_clip import SDClipModel
from torch import Tensor

from ...kernels.diffusion.backend import Prompt
from ..slots import SLOT_ID, with_slots
from .quantised import unpacked

Tokens = dict[str, list[list[tuple[int | Tensor, float]]]]  # by encoder, in sections of 77


def text_encoders(clip: CLIP) -> dict[str, SDClipModel]:
    """Those that are CLIP's, by their keys. A language model has none."""
    held = dict(clip.cond_stage_model.named_children())
    return {key: held[f"clip_{key}"] for key in "lhg" if f"clip_{key}" in held}


def token_tables(clip: CLIP) -> dict[str, Tensor]:
    """Each text encoder's vocabulary, [V, D]."""
    encoders = text_encoders(clip)
    return {
        key: unpacked(each.transformer.get_input_embeddings().weight)
        for key, each in encoders.items()
    }


def text_widths(clip: CLIP) -> dict[str, int]:
    return {key: table.shape[1] for key, table in token_tables(clip).items()}


def tokenize(clip: CLIP, prompt: Prompt, **options: Any) -> Tokens:
    """As `clip.tokenize`, with each concept's vectors standing where it does in the prompt."""
    text, concepts = with_slots(prompt)
    if not concepts and not text_encoders(clip):  # a slot means nothing to a language model
        return clip.tokenize("".join(part for part in prompt if isinstance(part, str)), **options)
    tokens = clip.tokenize(text, **options)
    for key in text_encoders(clip):
        rows = (row for vectors in concepts for row in vectors[key])
        for section in tokens[key]:
            for place, (token, emphasis) in enumerate(section):
                if place > 0 and isinstance(token, int) and token == SLOT_ID:
                    section[place] = (next(rows), emphasis)
    return tokens
