"""The Concept Attention Maps node."""

from itertools import accumulate, pairwise
from typing import Any, get_args

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.choosing import backend_for
from ...backends.comfy.extractor_files import extractor_roots
from ...backends.comfy.managed import Managed
from ...backends.comfy.page import send_text
from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.analysis.maps import OWN_STEPS, MapSettings, Method, concept_maps, to_masks
from ...kernels.concepts.as_trained import resolution_for
from ...kernels.concepts.concept import ConceptSet
from ...kernels.concepts.editing import listed_indices
from ...kernels.features import Extractor
from ...kernels.progress import Progress
from ...networks.extractors import load_extractor
from ...sheets.overlays import at_full_size, check_room, maps_sheet
from ..preflight import check_one_mask_each
from ..sockets import (
    CATEGORY,
    Concepts,
    Features,
    checkpoint_inputs,
    seed_input,
    sheet_image,
    to_image,
    to_pictures,
    whole_lists,
)


def _not_found(maps: list[Tensor], names: list[str]) -> str:
    """Why masks are empty. Of many concepts, most are absent from any one picture."""
    empty = sum(not each.any() for each in maps)
    if not empty:
        return ""
    sought = f"<{names[0]}> was not" if len(names) == 1 else "None of the concepts was"
    where = "the picture" if len(maps) == 1 else f"{empty} of the {len(maps)} pictures"
    return f"{sought} found in {where}, so nothing is masked there."


class ConceptAttentionMaps(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        seed = seed_input("Chooses the noise of the regions and denoising methods.")
        seed.optional = True
        return io.Schema(
            node_id="ConceptAttentionMaps",
            display_name="Concept Attention Maps",
            category=CATEGORY,
            description="Shows where each concept lives in a picture, as overlays and as masks.",
            is_input_list=True,
            inputs=[
                *checkpoint_inputs("The model that the concepts were discovered on."),
                Concepts.Input("concepts", tooltip="The concepts to locate."),
                io.Image.Input("images", tooltip="A batch, or a list of mixed sizes."),
                io.String.Input(
                    "only",
                    default="",
                    optional=True,
                    tooltip="The concepts to output, such as 'c2'. Name one to get one mask for "
                    "each picture, as inpainting needs. Empty outputs all.",
                ),
                io.Float.Input(
                    "threshold",
                    default=MapSettings.threshold,
                    min=0.0,
                    max=1.0,
                    step=0.05,
                    optional=True,
                    tooltip="Masks are 1 where the map reaches this. Lower is larger, and 0 gives "
                    "the soft map itself.",
                ),
                io.Combo.Input(
                    "method",
                    options=list(get_args(Method)),
                    default=MapSettings.method,
                    optional=True,
                    tooltip="regions: cuts out each thing in the picture, and gives it to the "
                    "concept that explains it best. denoising: compares the concepts at each place "
                    "of the whole picture. attention: the paper's cross-attention along a DDIM "
                    "inversion.",
                ),
                io.Float.Input(
                    "smoothing",
                    default=MapSettings.smoothing,
                    min=0.0,
                    max=1.0,
                    step=0.01,
                    optional=True,
                    tooltip="How far a map spreads over like colours, as a share of the picture's "
                    "side. Lower it for small things; 0 turns it off. Regions need none.",
                ),
                io.Int.Input(
                    "steps",
                    default=MapSettings.steps,
                    min=0,
                    max=1000,
                    optional=True,
                    tooltip="More are steadier and slower. 0 is up to {regions} for regions, "
                    "{denoising} for denoising and {attention} for attention.".format(**OWN_STEPS),
                ),
                io.Int.Input(
                    "resolution",
                    default=0,
                    min=0,
                    max=4096,
                    step=8,
                    optional=True,
                    tooltip="The model sees a picture, or a thing in it, at about the area of a "
                    "square of this side. 0 is the size that the concepts were discovered at.",
                ),
                seed,
                Features.Input(
                    "features",
                    optional=True,
                    tooltip="What the regions method finds things by. Unwired: DINOv2-small.",
                ),
            ],
            outputs=[
                io.Image.Output(
                    display_name="overlays",
                    tooltip="Every concept of each picture in turn.",
                    is_output_list=True,
                ),
                io.Mask.Output(
                    display_name="masks", tooltip="One for each overlay.", is_output_list=True
                ),
                io.Image.Output(display_name="sheet", tooltip="The maps, small and named."),
            ],
        )

    @classmethod
    @whole_lists("images")
    def execute(
        cls,
        model: Any,
        clip: Any,
        vae: Any,
        concepts: ConceptSet,
        images: list[Tensor],
        only: str = "",
        resolution: int = 0,
        features: Managed[Extractor] | None = None,
        **options: Any,
    ) -> io.NodeOutput:
        settings, pictures = MapSettings(**options), to_pictures(images)
        shown = listed_indices(only, concepts)
        names = [concepts.names[index] for index in shown]
        check_one_mask_each(only, names)
        check_room(pictures, len(shown))
        backend = backend_for(model, clip, vae, resolution_for(concepts, resolution))
        progress = NodeProgress()
        if features is None and settings.method == "regions":
            features = Managed(load_extractor(roots=extractor_roots()))
        maps = concept_maps(backend, concepts, pictures, settings, shown, progress, features)

        # Each batch that came in gives one batch of overlays and one of masks.
        drawn, masks = [], []
        for start, end in pairwise(accumulate(map(len, images), initial=0)):
            progress(Progress("Drawing", start, len(pictures)))
            overlays, soft = at_full_size(pictures[start:end], maps[start:end])
            drawn.append(to_image(overlays))
            masks.append(to_masks(soft, settings.threshold))
        send_text(_not_found(maps, names))
        return io.NodeOutput(drawn, masks, sheet_image(maps_sheet(pictures, maps, names)))
