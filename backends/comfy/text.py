"""Prompts with concept vectors in them, for the host's CLIP."""

from typing import Any

from comfy.sd import CLIP
from comfy.sd1_clip import SDClipModel
from torch import Tensor

from ...kernels.diffusion.backend import ENCODERS, Family, Prompt
from ...kernels.errors import UserError
from ..slots import SLOT_ID, with_slots

Tokens = dict[str, list[list[tuple[int | Tensor, float]]]]  # by encoder, in sections of 77


def text_family(clip: CLIP) -> Family:
    """The family that a CLIP belongs to, told by which text encoders it holds."""
    held = {name for name, _ in clip.cond_stage_model.named_children()}
    for family, keys in ENCODERS.items():
        if held == {f"clip_{key}" for key in keys}:
            return family
    raise UserError(
        f"This text encoder ({type(clip.cond_stage_model).__name__}) is not supported. "
        "Use the CLIP of an SD1.x, SD2.x or SDXL checkpoint."
    )


def text_encoders(clip: CLIP) -> dict[str, SDClipModel]:
    keys = ENCODERS[text_family(clip)]
    return {key: getattr(clip.cond_stage_model, f"clip_{key}") for key in keys}


def token_tables(clip: CLIP) -> dict[str, Tensor]:
    """Each text encoder's vocabulary, [V, D]."""
    encoders = text_encoders(clip)
    return {key: each.transformer.get_input_embeddings().weight for key, each in encoders.items()}


def text_widths(clip: CLIP) -> dict[str, int]:
    return {key: table.shape[1] for key, table in token_tables(clip).items()}


def tokenize(clip: CLIP, prompt: Prompt, **options: Any) -> Tokens:
    """As `clip.tokenize`, with each concept's vectors standing where it does in the prompt."""
    text, concepts = with_slots(prompt)
    tokens = clip.tokenize(text, **options)
    for key, sections in tokens.items():
        rows = (row for vectors in concepts for row in vectors[key])
        for section in sections:
            for place, (token, emphasis) in enumerate(section):
                if place > 0 and isinstance(token, int) and token == SLOT_ID:
                    section[place] = (next(rows), emphasis)
    return tokens
