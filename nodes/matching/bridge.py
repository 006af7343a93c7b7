"""Concept Pictures, which leads from a concept or a group to a match or to guidance."""

from collections.abc import Sequence

from comfy_api.latest import io
from torch import Tensor

from ...kernels.concepts.concept import ConceptSet
from ...kernels.errors import UserError
from ...kernels.grouping import Groups
from ...kernels.matching.weights import concept_inputs, group_inputs
from ..sockets import Concepts, PictureGroups, to_image, to_pictures, whole_lists
from .inputs import CATEGORY


class ConceptPictures(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="KMMConceptPictures",
            display_name="Concept Pictures",
            category=CATEGORY,
            description="A concept's or a group's pictures and weights, for KMM Guidance or KMM "
            "Latent Match.",
            is_input_list=True,
            inputs=[
                Concepts.Input("concepts", optional=True, tooltip="A discovered or a saved set."),
                io.String.Input(
                    "concept", default="c1", tooltip="The concept's or the group's name."
                ),
                io.Image.Input(
                    "images",
                    optional=True,
                    tooltip="The pictures that the set was discovered from, in any order. "
                    "Without them, the set's own 128 px thumbnails serve.",
                ),
                PictureGroups.Input(
                    "groups", optional=True, tooltip="From Find Groups, in place of `concepts`."
                ),
            ],
            outputs=[
                io.Image.Output(
                    display_name="images", is_output_list=True, tooltip="The strongest first."
                ),
                io.String.Output(display_name="weights", tooltip="The concept's weight in each."),
                io.String.Output(
                    display_name="names", is_output_list=True, tooltip="One for each."
                ),
            ],
        )

    @classmethod
    @whole_lists("images")
    def execute(
        cls,
        concept: str,
        concepts: ConceptSet | None = None,
        images: Sequence[Tensor] = (),
        groups: Groups | None = None,
    ) -> io.NodeOutput:
        if concepts is not None and groups is None:
            pictures, weights, names = concept_inputs(concepts, concept, to_pictures(images))
        elif groups is not None and concepts is None:
            pictures, weights, names = group_inputs(groups, concept)
        else:
            raise UserError("Wire either `concepts` or `groups`.")
        text = " ".join(f"{weight:.6g}" for weight in weights.tolist())
        return io.NodeOutput([to_image(picture) for picture in pictures], text, names)
