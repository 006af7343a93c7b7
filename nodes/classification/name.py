"""The Name Concepts node."""

from dataclasses import asdict

from comfy_api.latest import io

from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.analysis.naming import name_concepts, suggest_names
from ...kernels.concepts.concept import ConceptSet
from ...kernels.concepts.prompts import parse_words
from ...kernels.features import Extractor, Loadable
from ...sheets.summaries import naming_summary
from ..grouping.finding import feature_store
from ..showing import show_summary
from ..sockets import CATEGORY, Concepts, Features, report_text


class ConceptName(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptName",
            display_name="Name Concepts",
            category=CATEGORY,
            description="Names concepts after the words that best fit their pictures. Names that "
            "you gave stay.",
            inputs=[
                Concepts.Input("concepts", tooltip="A discovered set. It is not changed itself."),
                Features.Input("features", tooltip="An open_clip model, which reads words."),
                io.String.Input(
                    "words",
                    default="",
                    multiline=True,
                    optional=True,
                    placeholder="oven, island, pendant lamp",
                    tooltip="The words to choose from, between commas or on separate lines. "
                    "Empty uses some thousands of common nouns, and style words for looks.",
                ),
            ],
            outputs=[
                Concepts.Output(display_name="concepts", tooltip="The set under its new names."),
                io.String.Output(display_name="report", tooltip="The nearest words, as JSON."),
            ],
        )

    @classmethod
    def execute(
        cls, concepts: ConceptSet, features: Loadable[Extractor], words: str = ""
    ) -> io.NodeOutput:
        namings = suggest_names(
            concepts, features, parse_words(words), NodeProgress(), feature_store()
        )
        named = name_concepts(concepts, namings)
        report = {
            "concepts": named.names,
            "names": {old: asdict(naming) for old, naming in namings.items()},
            "without_pictures": [name for name in concepts.names if name not in namings],
        }
        shown = show_summary(naming_summary(report, concepts.names), named)
        return io.NodeOutput(named, report_text(report), ui=shown)
