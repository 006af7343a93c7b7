"""The Edit Concepts node."""

from comfy_api.latest import io

from ...kernels.concepts.concept import ConceptSet
from ...kernels.concepts.editing import edit
from ...kernels.concepts.renaming import parse_renames
from ..sockets import CATEGORY, Concepts, validated


class ConceptEdit(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptEdit",
            display_name="Edit Concepts",
            category=CATEGORY,
            description="Keeps and renames concepts, and merges sets from different runs.",
            inputs=[
                Concepts.Input("concepts", tooltip="The set to edit. It is not changed itself."),
                io.String.Input(
                    "keep",
                    default="",
                    tooltip="The concepts to keep, in order, such as 'c1, c3'. Use the names on "
                    "their cards, or those that they arrive with. Empty keeps all.",
                ),
                io.String.Input(
                    "rename",
                    default="",
                    multiline=True,
                    placeholder="c1 = wheat field",
                    tooltip="One 'old = new' on each line. A line that starts with # is a name "
                    "from a card, and applies to that very concept alone.",
                ),
                Concepts.Input(
                    "more",
                    optional=True,
                    tooltip="A second set, merged in first. Where a name is taken, its c1 "
                    "becomes c1_2.",
                ),
            ],
            outputs=[Concepts.Output(display_name="concepts", tooltip="The edited set.")],
        )

    @classmethod
    def validate_inputs(cls, rename: str | None = None) -> bool | str:
        return validated(parse_renames, rename)

    @classmethod
    def execute(
        cls, concepts: ConceptSet, keep: str, rename: str, more: ConceptSet | None = None
    ) -> io.NodeOutput:
        return io.NodeOutput(edit(concepts, keep, rename, more))
