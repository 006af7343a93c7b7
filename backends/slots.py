"""Carry concept vectors through a CLIP tokenizer, which only takes text.

Each vector travels as a start-of-text token: it is always a single token, and it has no business
anywhere but at the start.
"""

from ..kernels.concepts.concept import vector_count
from ..kernels.diffusion.backend import Prompt, Vectors
from ..kernels.diffusion.lora import Lora

SLOT, SLOT_ID = "<|startoftext|>", 49406


def with_slots(prompt: Prompt) -> tuple[str, list[Vectors]]:
    """The prompt's text with a slot for each vector, and the concepts in their order."""
    parts = [part for part in prompt if not isinstance(part, Lora)]
    concepts = [part for part in parts if not isinstance(part, str)]
    pieces = [
        # The space splits a typed start token, which would otherwise count as a slot.
        part.replace("|>", "| >") if isinstance(part, str) else f" {SLOT} " * vector_count(part)
        for part in parts
    ]
    return "".join(pieces), concepts
