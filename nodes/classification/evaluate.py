"""The Evaluate Concepts node."""

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.analysis.metrics import evaluate
from ...kernels.concepts.prompts import parse_words
from ...kernels.features import Extractor, Loadable
from ..grouping.finding import feature_store
from ..sockets import CATEGORY, Features, report_text, to_pictures, whole_lists


class ConceptEvaluate(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptEvaluate",
            display_name="Evaluate Concepts",
            category=CATEGORY,
            description="The paper's accuracy, KL divergence and diversity of generated pictures.",
            is_input_list=True,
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
                    "separate lines. Empty measures diversity alone.",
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
            ],
            outputs=[io.String.Output(display_name="report")],
        )

    @classmethod
    @whole_lists("images")
    def execute(
        cls,
        images: list[Tensor],
        class_names: str,
        features: Loadable[Extractor],
        threshold: float = 0.0,
    ) -> io.NodeOutput:
        pictures, classes = to_pictures(images), parse_words(class_names)
        report = evaluate(
            features, pictures, classes, threshold or None, NodeProgress(), feature_store()
        )
        return io.NodeOutput(report_text(report))
