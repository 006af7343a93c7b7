"""Make concepts' LoRAs stronger or weaker."""

import math
from dataclasses import replace

from ..diffusion.lora import Factors, Lora
from ..errors import UserError
from .concept import Concept, ConceptSet


def scaled(factors: Factors, scale: float) -> Factors:
    """In float32, where a small scale does not round the numbers away."""
    return factors if scale == 1 else Factors(factors.down, factors.up.float() * scale)


def with_strength(concepts: ConceptSet, strength: float) -> ConceptSet:
    if not math.isfinite(strength):
        raise UserError(f"`strength` must be a number, not {strength}.")

    def changed(concept: Concept) -> Concept:
        if not concept.lora or strength == 1:
            return concept
        layers = {name: scaled(each, strength) for name, each in concept.lora.layers.items()}
        return replace(concept, lora=Lora(layers), likeness=None)

    return replace(concepts, concepts=tuple(map(changed, concepts.concepts)))
