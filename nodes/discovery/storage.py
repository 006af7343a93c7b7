"""Save Concepts and Load Concepts."""

from comfy_api.latest import io

from ...backends.comfy.folders import embedding_roots, output_folder
from ...formats.files import file_stamp
from ...formats.library import find_saved, list_saved, load_concepts, save_once
from ...kernels.concepts.concept import ConceptSet
from ..saving import SavingNode
from ..sockets import CATEGORY, Concepts


class SaveConcepts(SavingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptSave",
            display_name="Save Concepts",
            category=CATEGORY,
            description="Writes one embedding for each concept, to use as embedding:<name>_c1.",
            is_output_node=True,
            inputs=[
                Concepts.Input("concepts", tooltip="The set to save."),
                io.String.Input(
                    "name",
                    default="concepts",
                    tooltip="The set's folder under embeddings, and the start of each file's name. "
                    "Nothing is overwritten: another set, or other names, get a new number.",
                ),
            ],
            outputs=[],
        )

    @classmethod
    def execute(cls, concepts: ConceptSet, name: str) -> io.NodeOutput:
        # The host serves downloads from its output folder only, so that gets a copy.
        first, *others = embedding_roots()
        saved = save_once(concepts, name, [first, output_folder() / "concepts"], others)
        place = first / saved.name
        files = [*(place / file.name for file in saved.files), *saved.files]
        texts = [f"embedding:{stem}" for stem in saved.embeddings.values()]
        return cls.report(
            name, place, files, entry=saved.name, ui={"name": [saved.name], "text": texts}
        )


class LoadConcepts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptLoad",
            display_name="Load Concepts",
            category=CATEGORY,
            description="Loads a saved concept set, or one embedding from any tool.",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=list(list_saved(embedding_roots())),
                    tooltip="A set or an embedding in one of ComfyUI's embeddings folders.",
                )
            ],
            outputs=[Concepts.Output(display_name="concepts", tooltip="The set that was loaded.")],
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None) -> str | float:
        return float("nan") if name is None else file_stamp(find_saved(name, embedding_roots()))

    @classmethod
    def execute(cls, name: str) -> io.NodeOutput:
        return io.NodeOutput(load_concepts(find_saved(name, embedding_roots())))
