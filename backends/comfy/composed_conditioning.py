"""Encode a composed prompt as conditioning that any of the host's samplers takes.

The positive holds an entry for each term, then the base prompt for samplers that have no negative,
then one that carries the sampler's hook. Stock nodes such as Apply ControlNet reach every term.
"""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from comfy.sd import CLIP
from torch import Tensor

from ...kernels.concepts.composition.parser import parse_negative, parse_terms
from ...kernels.concepts.composition.terms import joined_after
from ...kernels.concepts.concept import ConceptSet
from ...kernels.diffusion.backend import Prompt
from .composed_sampling import BASE, TERM, sample_composed
from .hook_carrier import carrying
from .text import check_embedding, text_family, text_widths, tokenize

HostConditioning = list[list[Any]]  # pairs of a text encoding and its options

_CARRIER = carrying(sample_composed)


def encode_composition(
    clip: CLIP,
    prompt: str,
    negative: str = "",
    concepts: ConceptSet | None = None,
    masks: Mapping[int, Tensor] | None = None,
    compose_until: float = 1.0,
) -> tuple[HostConditioning, HostConditioning]:
    """The sampler's positive and negative."""
    family = text_family(clip)
    if concepts is not None:
        concepts.check_fits(family, text_widths(clip))
    check = cache(partial(check_embedding, clip))
    terms = [term for term in parse_terms(prompt, concepts, masks, check) if term.weight != 0]
    base = _encode(clip, parse_negative(negative, concepts, check))
    if len(terms) == 1 and terms[0].weight == 1 and not terms[0].confined:
        return _encode(clip, terms[0].prompt), base

    positive = [
        [encoding, options | {TERM: term}]
        for term in joined_after(terms, compose_until)
        for encoding, options in _encode(clip, term.prompt)
    ]
    positive += [[encoding, options | {BASE: True}] for encoding, options in base]
    encoding, options = base[0]
    return [*positive, [encoding, options | _CARRIER]], base


def _encode(clip: CLIP, prompt: Prompt) -> HostConditioning:
    return clip.encode_from_tokens_scheduled(tokenize(clip, prompt))
