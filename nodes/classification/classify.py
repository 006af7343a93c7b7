"""The Concept Classifier node."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.diffusion import ComfyBackend
from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.as_trained import resolution_for
from ...kernels.concepts.classification.classifier import classify
from ...kernels.concepts.classification.settings import HELP, ClassifierSettings
from ...kernels.concepts.concept import ConceptSet
from ...sheets.labels import label_sheet
from ..preflight import check_later_nodes
from ..sockets import (
    CATEGORY,
    Concepts,
    checkpoint_inputs,
    report_text,
    seed_input,
    sheet_image,
    to_pictures,
    whole_lists,
)
from .originals import check_later_originals
from .results import ClassifierResults


def _option(kind: Any, name: str, **limits: Any) -> io.Input:
    default = getattr(ClassifierSettings, name)
    return kind.Input(name, default=default, tooltip=HELP[name], optional=True, **limits)


class ConceptClassifier(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        seed = seed_input(HELP["seed"])
        seed.optional = True
        return io.Schema(
            node_id="ConceptClassifier",
            display_name="Concept Classifier",
            category=CATEGORY,
            description="Gives each picture its weights over the concepts, and a label.",
            is_input_list=True,
            inputs=[
                *checkpoint_inputs("The model that the concepts were made for."),
                Concepts.Input("concepts", tooltip="Discovered, or embeddings from other tools."),
                io.Image.Input("images", tooltip="A batch or a list, of any sizes."),
                io.String.Input(
                    "names",
                    optional=True,
                    force_input=True,
                    tooltip="The pictures' names. The probe takes its classes from them.",
                ),
                _option(io.Boolean, "probe"),
                _option(io.Boolean, "allow_no_match"),
                _option(io.Float, "min_confidence", min=0, max=1, step=0.05),
                _option(io.Int, "max_draws", min=0, max=1000),
                io.Int.Input(
                    "resolution",
                    default=0,
                    min=0,
                    max=4096,
                    step=64,
                    optional=True,
                    tooltip=HELP["resolution"],
                ),
                seed,
            ],
            outputs=[
                io.String.Output(display_name="labels", is_output_list=True, tooltip="One each."),
                io.Image.Output(display_name="sheet", tooltip="The pictures, grouped by label."),
                io.String.Output(display_name="report", tooltip="Labels and weights as JSON."),
                ClassifierResults.Output(
                    display_name="results", tooltip="For Save Labels and Pictures With Label."
                ),
            ],
        )

    @classmethod
    @whole_lists("images", "names")
    def execute(
        cls,
        model: Any,
        clip: Any,
        vae: Any,
        concepts: ConceptSet,
        images: list[Tensor],
        names: list[str] | None = None,
        resolution: int = 0,
        **settings: Any,
    ) -> io.NodeOutput:
        pictures, observe = to_pictures(images), NodeProgress()
        check_later_nodes()
        check_later_originals(pictures, names, observe)
        backend = ComfyBackend(model, clip, vae, resolution_for(concepts, resolution))
        results = classify(
            backend, concepts, pictures, ClassifierSettings(**settings), names, observe
        )
        sheet = sheet_image(label_sheet(results.predictions, pictures.__getitem__))
        report = results.report
        return io.NodeOutput(report["labels"], sheet, report_text(report), results)
