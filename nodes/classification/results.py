"""Nodes that use the classifier's results. Changing them does not classify again."""

from comfy_api.latest import io

from ...backends.comfy.blocking import or_skipped
from ...backends.comfy.folders import output_folder
from ...backends.comfy.progress import NodeProgress
from ...formats.files import name_to_save, safe_name
from ...formats.labels import TABLE, save_labels
from ...formats.picture_folders import list_pictures
from ...kernels.concepts.classification.predictions import Results
from ...kernels.concepts.classification.settings import HELP
from ...sheets.summaries import choice_summary
from ..saving import SavingNode
from ..showing import show_summary
from ..sockets import CATEGORY, to_image, validated
from .originals import originals_folder, retouched_from

ClassifierResults = io.Custom("CONCEPT_RESULTS")  # Results
FROM = "From Concept Classifier or Sort By Groups."


class PicturesWithLabel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptPickLabel",
            display_name="Pictures With Label",
            category=CATEGORY,
            description="Passes on one label's pictures. Without any, later nodes are skipped.",
            inputs=[
                ClassifierResults.Input("results", tooltip=FROM),
                io.String.Input(
                    "label",
                    default="",
                    tooltip="The name of a concept or a group, a class of the probe, 'no match' or "
                    "'not sure'. Empty takes the commonest label.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="images", is_output_list=True, tooltip="Unchanged."),
                io.String.Output(display_name="names", is_output_list=True, tooltip="Their names."),
            ],
        )

    @classmethod
    def execute(cls, results: Results, label: str) -> io.NodeOutput:
        chosen = results.with_label(label)
        images = [to_image(results.pictures[index]) for index in chosen]
        names = [results.predictions[index].name for index in chosen]
        shown = show_summary(choice_summary(results, label, len(chosen)))
        return io.NodeOutput(or_skipped(images), or_skipped(names), ui=shown)


class SaveLabels(SavingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptSaveLabels",
            display_name="Save Labels",
            category=CATEGORY,
            description="Writes the labels as a CSV file, and can copy the pictures by label.",
            is_output_node=True,
            inputs=[
                ClassifierResults.Input("results", tooltip=FROM),
                io.String.Input(
                    "name",
                    default="sorted",
                    tooltip="A new folder in ComfyUI's output folder. A name that is taken gets "
                    "a number.",
                ),
                io.Boolean.Input("copies", default=False, tooltip=HELP["copies"]),
                io.String.Input(
                    "originals",
                    default="",
                    optional=True,
                    tooltip="The folder that Load Image Folder read, to copy the files themselves. "
                    "Empty saves the pictures as they were loaded, as PNG.",
                ),
                io.Boolean.Input(
                    "decimal_comma", default=False, optional=True, tooltip=HELP["decimal_comma"]
                ),
            ],
            outputs=[],
        )

    @classmethod
    def validate_inputs(
        cls, name: str | None = None, copies: bool | None = None, originals: str | None = None
    ) -> bool | str:
        def check_folder(typed: str) -> None:
            if folder := originals_folder(copies, typed):
                list_pictures(folder)

        named = super().validate_inputs(name)
        return validated(check_folder, originals) if named is True else named

    @classmethod
    def execute(
        cls,
        results: Results,
        name: str,
        copies: bool,
        originals: str = "",
        decimal_comma: bool = False,
    ) -> io.NodeOutput:
        name_to_save(name)
        source, wanted = originals_folder(copies, originals), output_folder() / safe_name(name)
        retouched = source is not None and retouched_from(source)
        folder = save_labels(
            results, wanted, copies, source, decimal_comma, NodeProgress(), retouched
        )
        files = [folder / TABLE, *sorted(folder.glob("*/*"))]
        return cls.report(name, folder, files, {"text": [folder.name]})
