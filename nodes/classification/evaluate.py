"""The Evaluate Concepts node."""

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.analysis.metrics import evaluate
from ...kernels.concepts.concept import ConceptSet
from ...kernels.concepts.prompts import parse_words
from ...kernels.errors import UnknownClassError
from ...kernels.features import Extractor, Loadable
from ...kernels.pictures import picture_names
from ...sheets.labels import evaluation_sheet
from ...sheets.summaries import evaluation_summary
from ..grouping.finding import feature_store
from ..showing import show_summary
from ..sockets import (
    CATEGORY,
    Concepts,
    Features,
    report_text,
    sheet_image,
    to_pictures,
    whole_lists,
)

OWN_NAMES = "For a set's own names, wire it to `concepts`."


class ConceptEvaluate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptEvaluate",
            display_name="Evaluate Concepts",
            category=CATEGORY,
            description="The paper's accuracy, KL divergence and diversity of generated pictures.",
            is_input_list=True,
            is_output_node=True,
            inputs=[
                io.Image.Input(
                    "images", tooltip="Equally many generated pictures of each concept."
                ),
                io.String.Input(
                    "class_names",
                    default="",
                    multiline=True,
                    placeholder="geyser, Chihuahua, chimpanzee",
                    tooltip="The classes that the concepts should cover, between commas or on "
                    "separate lines. Empty takes those of `concepts`, or measures diversity alone.",
                ),
                Features.Input(
                    "features",
                    tooltip="The judge. The paper's are timm/resnet50.tv_in1k, for ImageNet's "
                    "classes, and open_clip/ViT-B-32/openai, for any.",
                ),
                io.Float.Input(
                    "threshold",
                    default=0.0,
                    min=0.0,
                    max=1000.0,
                    step=0.01,
                    optional=True,
                    tooltip="The logit or similarity that a picture must exceed to count. 0 is the "
                    "paper's for its own two judges, and a rule without a scale for all others.",
                ),
                io.String.Input(
                    "names",
                    optional=True,
                    force_input=True,
                    tooltip="The pictures' names. Where a folder's or a file's name holds the "
                    "class, the share that is labelled rightly is given too.",
                ),
                Concepts.Input(
                    "concepts",
                    optional=True,
                    tooltip="Makes these concepts the classes, whatever they are called. Any "
                    "extractor then judges by the pictures that they were discovered from.",
                ),
            ],
            outputs=[
                io.String.Output(display_name="report", tooltip="Every figure, as JSON."),
                io.Image.Output(display_name="sheet", tooltip="The pictures, grouped by class."),
            ],
        )

    @classmethod
    @whole_lists("images", "names")
    def execute(
        cls,
        images: list[Tensor],
        class_names: str,
        features: Loadable[Extractor],
        threshold: float = 0.0,
        names: list[str] | None = None,
        concepts: ConceptSet | None = None,
    ) -> io.NodeOutput:
        pictures, observe, store = to_pictures(images), NodeProgress(), feature_store()
        classes, bound = parse_words(class_names), threshold or None
        try:
            report = evaluate(features, pictures, classes, bound, observe, store, names, concepts)
        except UnknownClassError as error:
            # The names may be right, and a judge beside this one may know them.
            report = evaluate(features, pictures, observe=observe)
            report["unjudged"] = f"No classes were judged. {error} {OWN_NAMES}"
        sheet = sheet_image(evaluation_sheet(report, pictures, picture_names(len(pictures), names)))
        text, shown = report_text(report), show_summary(evaluation_summary(report))
        return io.NodeOutput(text, sheet, ui=shown | {"text": [text]})
