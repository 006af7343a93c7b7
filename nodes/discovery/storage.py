"""Save Concepts and Load Concepts."""

from comfy_api.latest import io

from ...backends.comfy.folders import embedding_roots, lora_roots, output_folder
from ...formats.files import file_stamp
from ...formats.library import files_read, find_saved, list_saved, save_once
from ...kernels.concepts.concept import ConceptSet
from ..library import load_saved, private_store
from ..saving import SavingNode
from ..sockets import CATEGORY, Concepts


class SaveConcepts(SavingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptSave",
            display_name="Save Concepts",
            category=CATEGORY,
            description="Writes each concept's embedding, to use as embedding:<name>_c1, and its "
            "LoRA, for Load LoRA. The files hold none of your pictures, so they can be shared.",
            is_output_node=True,
            inputs=[
                Concepts.Input("concepts", tooltip="The set to save."),
                io.String.Input(
                    "name",
                    default="concepts",
                    tooltip="The set's folder under embeddings and loras, and the start of each "
                    "file's name. Nothing is overwritten: another set, or other names, get a new "
                    "number.",
                ),
            ],
            outputs=[],
        )

    @classmethod
    def execute(cls, concepts: ConceptSet, name: str) -> io.NodeOutput:
        # The host serves downloads from its output folder only, so that gets a copy.
        first, *others = embedding_roots()
        roots = [first, output_folder() / "concepts"]
        saved = save_once(concepts, name, roots, others, lora_roots(), private_store())
        loras = [str(path.relative_to(lora_roots()[0])) for path in saved.loras.values()]
        ui = {"name": [saved.name], "text": list(saved.triggers.values()), "loras": loras}
        return cls.report(name, first / saved.name, saved.all_files, entry=saved.name, ui=ui)


class LoadConcepts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptLoad",
            display_name="Load Concepts",
            category=CATEGORY,
            description="Loads a saved concept set, or one embedding or LoRA from any tool.",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=list(list_saved(embedding_roots(), lora_roots())),
                    tooltip="A set or an embedding in one of ComfyUI's embeddings folders, or "
                    "after lora: a file in one of its loras folders.",
                ),
                io.String.Input(
                    "trigger",
                    default="",
                    optional=True,
                    tooltip="For a single LoRA: the words that <name> stands for, or embedding: "
                    "and a name. If it is empty, they come from the file's metadata.",
                ),
                io.Float.Input(
                    "strength",
                    default=1.0,
                    min=-10,
                    max=10,
                    step=0.05,
                    optional=True,
                    tooltip="Scales every LoRA that is loaded, as in Load LoRA.",
                ),
            ],
            outputs=[Concepts.Output(display_name="concepts", tooltip="The set that was loaded.")],
        )

    @classmethod
    def fingerprint_inputs(
        cls, name: str | None = None, trigger: str | None = "", **_: object
    ) -> str | float:
        if name is None:
            return float("nan")
        path = find_saved(name, embedding_roots(), lora_roots())
        return file_stamp(*files_read(path, trigger or "", embedding_roots(), private_store()))

    @classmethod
    def execute(cls, name: str, trigger: str = "", strength: float = 1.0) -> io.NodeOutput:
        return io.NodeOutput(load_saved(name, trigger, strength))
