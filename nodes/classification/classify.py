"""The Concept Classifier node."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.choosing import backend_for
from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.as_trained import resolution_for
from ...kernels.concepts.classification.classifier import classify
from ...kernels.concepts.classification.probe import check_probe
from ...kernels.concepts.classification.settings import HELP, ClassifierSettings
from ...kernels.concepts.concept import ConceptSet
from ...kernels.pictures import picture_names
from ..sockets import CATEGORY, Concepts, checkpoint_inputs, seed_input, to_pictures, whole_lists
from .labelling import check_later, label_outputs, labelled, picture_inputs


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
                *picture_inputs("The pictures' names. The probe takes its classes from them."),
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
            outputs=label_outputs(),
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
        **chosen: Any,
    ) -> io.NodeOutput:
        pictures, observe = to_pictures(images), NodeProgress()
        settings, names = ClassifierSettings(**chosen), list(picture_names(len(pictures), names))
        classes = check_probe(names) if settings.probe else concepts.names
        check_later(pictures, names, concepts.names, classes, observe)
        backend = backend_for(model, clip, vae, resolution_for(concepts, resolution))
        return labelled(classify(backend, concepts, pictures, settings, names, observe))
