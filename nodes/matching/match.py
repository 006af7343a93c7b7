"""KMM Latent Match and KMM Weight Sweep."""

from collections.abc import Callable, Sequence
from typing import Any

from comfy_api.latest import io
from PIL import Image
from torch import Tensor

from ...backends.comfy.managed import Managed, loaded_together
from ...backends.comfy.progress import NodeProgress
from ...kernels.features import Extractor
from ...kernels.matching.generator import Generator, Style, render
from ...kernels.matching.search import Match, MatchSettings, Networks, match
from ...kernels.matching.sweep import sweep
from ...kernels.matching.weights import parse_weights, sweep_weights
from ...kernels.pictures import picture_names
from ...sheets.matching import Inputs, match_sheet, sweep_sheet
from ...sheets.summaries import match_summary
from ..preflight import check_later_nodes
from ..showing import show_summary
from ..sockets import report_text, sheet_image, to_image, to_pictures, whole_lists
from .inputs import CATEGORY, GanLatents, names_input, problem_inputs, search_inputs, weights_input


def _outputs(images: str) -> list[io.Output]:
    return [
        io.Image.Output(display_name="images", tooltip=images),
        GanLatents.Output(display_name="latents", tooltip="To save, or to draw again."),
        io.String.Output(
            display_name="report", tooltip="JSON: the MMD before and after, and more."
        ),
        io.Image.Output(display_name="sheet", tooltip="The inputs beside the outputs."),
    ]


class LatentMatch(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="KMMLatentMatch",
            display_name="KMM Latent Match",
            category=CATEGORY,
            description="Makes a GAN draw a set of pictures that resembles the set you give it.",
            is_input_list=True,
            inputs=[
                *problem_inputs("The pictures to resemble: a batch or a list, of any sizes."),
                io.Int.Input(
                    "count",
                    default=MatchSettings.count,
                    min=1,
                    max=1024,
                    tooltip="How many to draw. One blends the inputs; several share them out.",
                ),
                weights_input(),
                *search_inputs(),
                names_input(),
            ],
            outputs=_outputs("The pictures that were found."),
        )

    @classmethod
    @whole_lists("images", "names")
    def execute(cls, images: list[Tensor], weights: str, **inputs: Any) -> io.NodeOutput:
        pictures = to_pictures(images)
        shares = parse_weights(weights, len(pictures))[None]
        return solve(pictures, shares, match, match_sheet, **inputs)


class WeightSweep(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="KMMWeightSweep",
            display_name="KMM Weight Sweep",
            category=CATEGORY,
            description="Moves the weights along the line between two pictures, or over the "
            "triangle between three, in frames that follow one another smoothly.",
            is_input_list=True,
            inputs=[
                *problem_inputs("Two pictures for a line, or three for a triangle."),
                io.Int.Input(
                    "points",
                    default=5,
                    min=2,
                    max=512,
                    tooltip="Frames along the line or along each side. A triangle of 5 has 15.",
                ),
                *search_inputs(),
                names_input(),
            ],
            outputs=_outputs("The frames, each next to the one before it."),
        )

    @classmethod
    @whole_lists("images", "names")
    def execute(cls, images: list[Tensor], points: int, **inputs: Any) -> io.NodeOutput:
        pictures = to_pictures(images)
        return solve(pictures, sweep_weights(len(pictures), points), sweep, sweep_sheet, **inputs)


def solve(
    pictures: list[Tensor],
    weights: Tensor,
    solver: Callable[..., Match],
    sheet: Callable[[Inputs, Tensor, Tensor], Image.Image],
    gan: Managed[Generator],
    features: Managed[Extractor],
    features_2: Managed[Extractor] | None = None,
    features_3: Managed[Extractor] | None = None,
    names: Sequence[str] = (),
    feature_weights: str = "",
    label: int = Style.label,
    truncation: float = Style.truncation,
    memory_gb: float = MatchSettings.memory / 2**30,
    **options: Any,
) -> io.NodeOutput:
    check_later_nodes()
    names = picture_names(len(pictures), names)
    settings = MatchSettings(
        style=Style(label, truncation), memory=int(memory_gb * 2**30), **options
    )
    wired = [each for each in (features, features_2, features_3) if each is not None]
    shares = parse_weights(feature_weights, len(wired), "extractor").tolist()
    used = [(each, share) for each, share in zip(wired, shares, strict=True) if share]
    networks = Networks(gan.network, [(each.network, share) for each, share in used], gan.device)
    observe = NodeProgress()
    with loaded_together(gan, *(each for each, _ in used), working_memory=settings.memory):
        found = solver(networks, pictures, weights, settings, observe)
        drawn = render(gan.network, found.latents, gan.device, observe)
    explanation = sheet_image(
        sheet(Inputs(pictures, names, found.report["beyond"]), weights, drawn)
    )
    report, shown = report_text(found.report), show_summary(match_summary(found.report, names))
    return io.NodeOutput(to_image(drawn), found.latents, report, explanation, ui=shown)
