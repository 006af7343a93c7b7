"""Encode a composed prompt as conditioning that any of the host's samplers takes.

The positive holds an entry for each term, then the base prompt for samplers that have no negative,
then one that carries the sampler's hook. Stock nodes such as Apply ControlNet reach every term.
A prompt of one plain term is an ordinary entry, which needs the hook only if it has LoRAs.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from comfy.sd import CLIP
from torch import Tensor

from ...kernels.concepts.composition.parser import parse_negative, parse_terms
from ...kernels.concepts.composition.terms import Term, joined_after
from ...kernels.concepts.concept import ConceptSet
from ...kernels.diffusion.backend import Prompt, loras_in
from ...kernels.diffusion.lora import Lora
from ..lora_hooks import LoraHooks
from .composed_embeddings import check_embedding
from .composed_loras import LORAS, Inseparable, PromptLoras, Reencoded
from .composed_sampling import BASE, ON_EMPTY, TERM, sample_composed
from .families import check_concepts
from .hook_carrier import carrying
from .lora_layers import text_layers
from .text import tokenize

HostConditioning = list[list[Any]]  # pairs of a text encoding and its options

_CARRIER = carrying(sample_composed)


class Composition(NamedTuple):
    """Prompts that have been read, and not yet encoded."""

    terms: list[Term]
    negative: Prompt


def encode_composition(
    clip: CLIP,
    prompt: str,
    negative: str = "",
    concepts: ConceptSet | None = None,
    masks: Mapping[int, Tensor] | None = None,
    compose_until: float = 1.0,
) -> tuple[HostConditioning, HostConditioning]:
    """The sampler's positive and negative."""
    return encode_terms(clip, read_prompts(clip, prompt, negative, concepts, masks), compose_until)


def read_prompts(
    clip: CLIP,
    prompt: str,
    negative: str,
    concepts: ConceptSet | None,
    masks: Mapping[int, Tensor] | None,
) -> Composition:
    if concepts is not None:
        check_concepts(concepts, clip)
    check = cache(partial(check_embedding, clip))
    terms = [term for term in parse_terms(prompt, concepts, masks, check) if term.weight != 0]
    return Composition(terms, parse_negative(negative, concepts, check))


def encode_terms(
    clip: CLIP,
    composition: Composition,
    compose_until: float,
    warn: Callable[[str], object] | None = None,
) -> tuple[HostConditioning, HostConditioning]:
    """`warn` is called after each sampling, with its warning or with an empty string."""
    terms, encoder = composition.terms, _Encoder(clip, composition.negative)
    base = encoder.encode(composition.negative)
    negative = _with_carrier(base) if loras_in(composition.negative) else base
    if len(terms) == 1 and terms[0].weight == 1 and not terms[0].confined:
        alone = encoder.encode(terms[0].prompt)
        return _with_carrier(alone) if terms[0].loras else alone, negative

    positive = [
        [encoding, options | {TERM: term}]
        for term in joined_after(terms, compose_until)
        for encoding, options in encoder.encode(term.prompt)
    ]
    empty = all(isinstance(part, str) and not part.strip() for part in composition.negative)
    own = {BASE: True, ON_EMPTY: warn if empty else None}
    positive += [[encoding, options | own] for encoding, options in base]
    return _with_carrier(positive), negative


def _with_carrier(conditioning: HostConditioning) -> HostConditioning:
    (first, own), (last, options) = conditioning[0], conditioning[-1]
    if any("model_conds" in each for _, each in conditioning):
        first = first.as_subclass(Inseparable)
    return [[first, own], *conditioning[1:], [last, options | _CARRIER]]


class _Encoder:
    """Applies a prompt's LoRAs to the text encoders, and passes their other layers on."""

    def __init__(self, clip: CLIP, negative: Prompt) -> None:
        self._clip, self._negative = clip, negative
        self._layers = cache(partial(text_layers, clip))
        self._passed_on: dict[frozenset[Lora], PromptLoras] = {}

    def encode(self, prompt: Prompt) -> HostConditioning:
        encoded, loras = self._text(prompt), loras_in(prompt)
        if not loras:
            return encoded
        if (key := frozenset(loras)) not in self._passed_on:
            denoiser = {lora: self._part(lora, in_text=False) for lora in loras}
            self._passed_on[key] = PromptLoras(denoiser, self._negatives_under(loras))
        inputs = {"model_conds": {LORAS: self._passed_on[key]}}
        return [[encoding, options | inputs] for encoding, options in encoded]

    def _negatives_under(self, loras: list[Lora]) -> list[Reencoded]:
        if not any(self._part(lora, in_text=True).layers for lora in loras):
            return []
        pairs = zip(self._text(self._negative), self._text([*self._negative, *loras]), strict=True)
        return [
            Reencoded(plain, {"cross_attn": own, "pooled_output": rest["pooled_output"]})
            for (plain, _), (own, rest) in pairs
        ]

    def _text(self, prompt: Prompt) -> HostConditioning:
        loras = [self._part(lora, in_text=True) for lora in loras_in(prompt)]
        with LoraHooks(self._layers) as hooks, hooks.applying([loras]):
            return self._clip.encode_from_tokens_scheduled(tokenize(self._clip, prompt))

    def _part(self, lora: Lora, in_text: bool) -> Lora:
        layers = lora.layers.items()
        return Lora({name: own for name, own in layers if (name in self._layers()) == in_text})
