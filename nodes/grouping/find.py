"""The Find Groups node."""

from collections.abc import Sequence
from typing import Any, get_args

from comfy_api.latest import io, ui
from torch import Tensor

from ...backends.comfy.progress import NodeProgress
from ...formats.picture_files import PictureFiles
from ...kernels.errors import UserError
from ...kernels.features import Extractor, Loadable
from ...kernels.grouping import HELP, By, Find, GroupSettings
from ...kernels.grouping.edits import apply_edits, parse
from ...kernels.limits import CONCEPTS
from ...kernels.pictures import InMemory, Pictures
from ...sheets.groups import group_sheet
from ..folders import folder_input, folder_stamp, host_folder
from ..sockets import (
    CATEGORY,
    Features,
    PictureGroups,
    report_text,
    sheet_image,
    to_pictures,
    whole_lists,
)
from .board import show_board
from .finding import feature_store, group_in_host


def _setting(kind: Any, name: str, **options: Any) -> io.Input:
    default = getattr(GroupSettings, name)
    return kind.Input(name, default=default, tooltip=HELP[name], optional=True, **options)


class FindGroups(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptGroups",
            display_name="Find Groups",
            category=CATEGORY,
            description="Sorts unlabelled pictures into groups, and shows them on a board "
            "where you can correct them. It needs no checkpoint.",
            is_input_list=True,
            is_output_node=True,
            inputs=[
                folder_input(optional=True),
                io.Image.Input(
                    "images",
                    optional=True,
                    tooltip="A batch or a list, of any sizes. They take the place of `folder`.",
                ),
                io.String.Input(
                    "names", optional=True, force_input=True, tooltip="The names of `images`."
                ),
                _setting(io.Int, "num_groups", min=0, max=CONCEPTS.most),
                _setting(io.Combo, "find", options=list(get_args(Find))),
                _setting(io.Boolean, "ignore_colour"),
                _setting(io.Int, "looks", min=0, max=CONCEPTS.most),
                Features.Input(
                    "features",
                    optional=True,
                    tooltip="What the pictures are compared by. Unwired: DINOv2-small.",
                ),
                _setting(io.Combo, "by", options=list(get_args(By))),
                io.String.Input(
                    "edits",
                    default="",
                    multiline=True,
                    dynamic_prompts=False,
                    optional=True,
                    placeholder="Corrections on the board are written here.",
                    tooltip="Your corrections. The board writes them, and so can you: "
                    "`<dog>: group of IMG_1.jpg`, `<dog>: IMG_7.jpg`, `drop: IMG_9.jpg`.",
                ),
                io.String.Input(
                    "captions", optional=True, force_input=True, tooltip="The captions of `images`."
                ),
            ],
            outputs=[
                PictureGroups.Output(display_name="groups", tooltip="For Discover Concepts."),
                io.Image.Output(display_name="sheet", tooltip="Every picture in its group."),
                io.String.Output(display_name="report", tooltip="The same as JSON."),
            ],
        )

    @classmethod
    def fingerprint_inputs(
        cls, folder: Sequence[str | None] = (None,), **others: object
    ) -> str | float:
        """The host itself knows when wired pictures change."""
        return "" if "images" in others else folder_stamp(folder[0])

    @classmethod
    @whole_lists("images", "names", "captions")
    def execute(
        cls,
        folder: str = "",
        images: list[Tensor] | None = None,
        names: list[str] | None = None,
        features: Loadable[Extractor] | None = None,
        edits: str = "",
        captions: list[str] | None = None,
        **chosen: Any,
    ) -> io.NodeOutput:
        settings, observe = GroupSettings(**chosen), NodeProgress()
        parse(edits)  # so that a bad line is refused before any work
        pictures: Pictures
        if images is not None:
            pictures = InMemory(to_pictures(images), names, captions)
        elif names is None and captions is None:
            pictures = PictureFiles(host_folder(folder), feature_store(), observe)
        else:
            wired = "captions" if names is None else "names"
            raise UserError(f"`{wired}` are the {wired} of `images`. Wire both, or neither.")
        found = group_in_host(pictures, settings, features, observe=observe)
        show_board(found, folder if images is None else None, edits)
        groups = apply_edits(found, edits, feature_store())
        sheet = sheet_image(group_sheet(groups))
        report = report_text(groups.report)
        shown = ui.PreviewImage(sheet, cls=cls).as_dict() | {"text": [report]}
        return io.NodeOutput(groups, sheet, report, ui=shown)
