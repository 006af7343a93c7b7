"""What the nodes that label pictures share: their sockets, their early checks and their outputs."""

from collections.abc import Sequence

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.jobs import running_node
from ...kernels.concepts.classification.predictions import Results
from ...kernels.progress import Observer
from ...sheets.labels import label_sheet
from ...sheets.summaries import label_summary
from ..preflight import blaming, check_later_nodes
from ..showing import show_summary
from ..sockets import report_text, sheet_image
from .originals import check_later_originals
from .results import ClassifierResults


def picture_inputs(names: str) -> list[io.Input]:
    return [
        io.Image.Input("images", tooltip="A batch or a list, of any sizes."),
        io.String.Input("names", optional=True, force_input=True, tooltip=names),
    ]


def label_outputs() -> list[io.Output]:
    return [
        io.String.Output(display_name="labels", is_output_list=True, tooltip="One each."),
        io.Image.Output(display_name="sheet", tooltip="The pictures, grouped by label."),
        io.String.Output(display_name="report", tooltip="Labels and weights as JSON."),
        ClassifierResults.Output(
            display_name="results", tooltip="For Save Labels and Pictures With Label."
        ),
    ]


def check_later(
    pictures: Sequence[Tensor],
    names: Sequence[str] | None,
    concepts: Sequence[str],
    classes: Sequence[str],
    observe: Observer,
) -> None:
    """Refuse at the start what Pictures With Label or Save Labels would refuse at the end."""
    check_later_nodes()
    if (running := running_node()) is None:
        return
    (job, source), unlabelled = running, Results.unlabelled(pictures, names, concepts, classes)
    for node in job.needed():
        if job.wires(node).get("results", ("",))[0] == source:
            with blaming(job, node):
                match job.kind(node), job.values(node):
                    case "ConceptPickLabel", {"label": label}:
                        unlabelled.with_label(str(label))
                    case "ConceptSaveLabels", _:
                        check_later_originals(job, source, node, unlabelled, observe)


def labelled(results: Results) -> io.NodeOutput:
    sheet = sheet_image(label_sheet(results.predictions, results.pictures.__getitem__))
    report, summary = results.report, label_summary(results.predictions, results.probe_accuracy)
    return io.NodeOutput(
        report["labels"], sheet, report_text(report), results, ui=show_summary(summary)
    )
