"""Discover Concepts."""

import json
from typing import Any, get_args

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.blocking import or_skipped
from ...backends.comfy.diffusion import ComfyBackend
from ...backends.comfy.extractor_files import extractor_roots
from ...backends.comfy.folders import kept_folder
from ...backends.comfy.managed import Managed
from ...backends.comfy.progress import NodeProgress
from ...formats.finished_runs import ResultFolder
from ...formats.snapshots import SnapshotFolder
from ...kernels.concepts.as_trained import resolution_for
from ...kernels.concepts.concept import ConceptSet, numbered_name
from ...kernels.concepts.discovery.discover import discover
from ...kernels.concepts.discovery.settings import HELP, MOST, Find, Method, Settings
from ...kernels.concepts.prompts import parse_templates, parse_words
from ...kernels.features import Extractor
from ...kernels.limits import CONCEPTS
from ...kernels.pictures import uncropped
from ...networks.extractors import load_extractor
from ...sheets.discovery import discovery_sheet
from ..preflight import check_later_nodes
from ..showing import show_cards, showing_training
from ..sockets import (
    CATEGORY,
    Concepts,
    Features,
    checkpoint_inputs,
    seed_input,
    sheet_image,
    to_pictures,
    whole_lists,
)


def _setting(kind: Any, name: str, **options: Any) -> io.Input:
    return kind.Input(name, default=getattr(Settings, name), tooltip=HELP[name], **options)


def _masks(found: ConceptSet, pictures: list[Tensor]) -> list[Any]:
    """One batch [K, h, w] for each picture, of its shape. The host scales masks to fit."""
    pairs = () if found.masks is None else zip(found.masks, pictures, strict=True)
    return or_skipped([uncropped(masks / 255, picture) for masks, picture in pairs])


class DiscoverConcepts(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="DiscoverConcepts",
            display_name="Discover Concepts",
            category=CATEGORY,
            description="Finds the concepts in unlabelled pictures, and trains their embeddings.",
            is_input_list=True,
            inputs=[
                *checkpoint_inputs("SD1.x, SD2.x or SDXL, with any LoRAs applied."),
                io.Image.Input("images", tooltip="A batch or a list, of any sizes."),
                _setting(io.Int, "num_concepts", min=0, max=CONCEPTS.most),
                _setting(io.Combo, "find", options=list(get_args(Find))),
                _setting(io.Combo, "method", options=list(get_args(Method))),
                _setting(io.Int, "steps", min=0, max=100_000),
                io.Int.Input(
                    "resolution", default=0, min=0, max=4096, step=64, tooltip=HELP["resolution"]
                ),
                seed_input(HELP["seed"]),
                Features.Input(
                    "features",
                    optional=True,
                    tooltip="What the fast method groups the pictures by. Unwired: DINOv2-small.",
                ),
                Concepts.Input(
                    "concepts",
                    optional=True,
                    tooltip="Concepts to train further. They take the place of num_concepts.",
                ),
                io.String.Input(
                    "names",
                    optional=True,
                    force_input=True,
                    tooltip="The pictures' names, for the sheet and the report.",
                ),
                _setting(io.Float, "learning_rate", min=0, max=1, step=0.0001, optional=True),
                _setting(io.Boolean, "flips", optional=True),
                _setting(io.Boolean, "sum_to_one", optional=True),
                _setting(io.Int, "samples", min=0, max=16, optional=True),
                io.String.Input(
                    "templates",
                    default="",
                    multiline=True,
                    dynamic_prompts=False,
                    optional=True,
                    tooltip=HELP["templates"] + " One a line.",
                ),
                _setting(io.Int, "looks", min=0, max=CONCEPTS.most, optional=True),
                _setting(io.Int, "vectors", min=1, max=MOST["vectors"], optional=True),
                io.String.Input(
                    "words",
                    default="",
                    optional=True,
                    tooltip=HELP["words"] + " Put commas between them.",
                ),
                _setting(io.Int, "sample_steps", min=0, max=MOST["sample_steps"], optional=True),
                _setting(
                    io.Float, "sample_cfg", min=0, max=MOST["sample_cfg"], step=0.1, optional=True
                ),
            ],
            outputs=[
                Concepts.Output(display_name="concepts", tooltip="Named c1, c2 and so on."),
                io.Image.Output(
                    display_name="sheet", tooltip="Samples, pictures, weights and loss."
                ),
                io.String.Output(display_name="report", tooltip="The same figures as JSON."),
                io.Mask.Output(
                    display_name="masks",
                    tooltip="For parts: where each concept is, in each picture in turn.",
                    is_output_list=True,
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
        images: list[Tensor],
        resolution: int,
        features: Managed[Extractor] | None = None,
        concepts: ConceptSet | None = None,
        names: list[str] | None = None,
        templates: str = "",
        words: str = "",
        **settings: Any,
    ) -> io.NodeOutput:
        pictures = to_pictures(images)
        chosen = Settings(
            templates=parse_templates(templates), words=parse_words(words), **settings
        )
        new_names = [numbered_name(k) for k in range(chosen.num_concepts)]
        check_later_nodes(concepts.names if concepts else new_names)
        with showing_training(NodeProgress()) as observe:
            discovery = discover(
                ComfyBackend(model, clip, vae, resolution_for(concepts, resolution)),
                pictures,
                chosen,
                features=lambda: features or Managed(load_extractor(roots=extractor_roots())),
                names=names,
                start=concepts,
                snapshots=SnapshotFolder(kept_folder("snapshots")),
                results=ResultFolder(kept_folder("results")),
                observe=observe,
            )
            show_cards(found := discovery.concepts)
        sheet = sheet_image(discovery_sheet(discovery))
        report = json.dumps(discovery.report, ensure_ascii=False)
        return io.NodeOutput(found, sheet, report, _masks(found, pictures))
