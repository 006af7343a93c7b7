"""The Concept AND Composer node."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.composed_conditioning import encode_terms, read_prompts
from ...kernels.concepts.composition.hybrids import hybrid_warning
from ...kernels.concepts.composition.parser import check_syntax
from ...kernels.concepts.concept import ConceptSet
from ..showing import Warnings
from ..sockets import CATEGORY, Concepts, validated

MASK_INPUTS = {f"mask_{number}": number for number in range(1, 5)}
UNWIRED = object()


class ConceptANDComposer(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptANDComposer",
            display_name="Concept AND Composer",
            category=CATEGORY,
            description="Samples pictures that fit every term of a prompt such as "
            "'<c1> AND a wheat field :0.7'. Conditioning Combine only averages.",
            inputs=[
                io.Clip.Input("clip", tooltip="The model's text encoder, of any kind."),
                io.String.Input(
                    "prompt",
                    default="",
                    multiline=True,
                    dynamic_prompts=True,
                    placeholder="a photo of <c1> AND a wheat field :0.7",
                    tooltip="Terms joined by AND or AND_PERP. A term may end in a weight such as "
                    ":0.7 or :-0.5, and may hold <concepts>, STEPS(0, 0.5), and MASK(1) or a "
                    "region such as MASK(0 0.5, 0 1), which is the left half.",
                ),
                io.String.Input(
                    "negative",
                    default="",
                    multiline=True,
                    dynamic_prompts=True,
                    tooltip="The negative prompt, which every term is measured from. "
                    "It may hold <concepts>. For a distilled model at cfg 1, write a neutral one, "
                    "such as 'a photo'.",
                ),
                Concepts.Input(
                    "concepts",
                    optional=True,
                    tooltip="What <name> refers to. Its LoRA acts on its term alone.",
                ),
                io.Float.Input(
                    "compose_until",
                    default=1.0,
                    min=0.0,
                    max=1.0,
                    step=0.05,
                    optional=True,
                    tooltip="Below 1, composes only over this noisy share of the schedule and then "
                    "joins the terms into one prompt. Try 0.2: faster, but less exact.",
                ),
                *(
                    io.Mask.Input(name, optional=True, tooltip=f"Confines terms with MASK({n}).")
                    for name, n in MASK_INPUTS.items()
                ),
            ],
            outputs=[
                io.Conditioning.Output(display_name="positive", tooltip="All the terms."),
                io.Conditioning.Output(display_name="negative", tooltip="The negative prompt."),
            ],
        )

    @classmethod
    def validate_inputs(
        cls,
        prompt: str | None = None,
        negative: str | None = None,
        concepts: object = UNWIRED,
        mask_1: object = UNWIRED,
        mask_2: object = UNWIRED,
        mask_3: object = UNWIRED,
        mask_4: object = UNWIRED,
    ) -> bool | str:
        """Runs as the job is queued, before any training. An input that is wired is None then.

        Each is named, because `**inputs` would turn off the host's check of `compose_until`.
        """
        masks = enumerate((mask_1, mask_2, mask_3, mask_4), 1)
        wired = [number for number, mask in masks if mask is not UNWIRED]
        has_concepts = concepts is not UNWIRED
        return validated(
            lambda text: check_syntax(text, negative or "", has_concepts, wired), prompt or ""
        )

    @classmethod
    def execute(
        cls,
        clip: Any,
        prompt: str,
        negative: str,
        concepts: ConceptSet | None = None,
        compose_until: float = 1.0,
        **masks: Tensor | None,
    ) -> io.NodeOutput:
        numbered = {
            MASK_INPUTS[name]: mask.reshape(-1, *mask.shape[-2:])
            for name, mask in masks.items()
            if mask is not None
        }
        composition = read_prompts(clip, prompt, negative, concepts, numbered)
        warnings = Warnings(hybrid_warning(composition.terms))
        conditioning = encode_terms(clip, composition, compose_until, warnings.show)
        return io.NodeOutput(*conditioning, ui=warnings.show())
