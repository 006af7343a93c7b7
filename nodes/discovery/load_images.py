"""Load Image Folder."""

from comfy_api.latest import io

from ...backends.comfy.progress import NodeProgress
from ...formats.captions import read_captions
from ...formats.picture_folders import list_files
from ...formats.pictures import MAX_SIZE, read_pictures
from ..folders import folder_input, folder_stamp, host_folder
from ..sockets import CATEGORY, to_image


class LoadImageFolder(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptLoadImages",
            display_name="Load Image Folder",
            category=CATEGORY,
            description="Reads every picture in a folder and its subfolders, upright and in sRGB.",
            inputs=[
                folder_input(),
                io.Int.Input(
                    "max_size",
                    default=MAX_SIZE,
                    min=16,
                    max=16384,
                    tooltip="Larger pictures are shrunk until their longer side is this long.",
                ),
            ],
            outputs=[
                io.Image.Output(
                    display_name="images", is_output_list=True, tooltip="Each keeps its shape."
                ),
                io.String.Output(
                    display_name="names", is_output_list=True, tooltip="Paths within the folder."
                ),
                io.String.Output(
                    display_name="captions",
                    is_output_list=True,
                    tooltip="The text of x.txt beside x.png, and empty where there is none.",
                ),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, folder: str | None = None, **_: object) -> str | float:
        return folder_stamp(folder)

    @classmethod
    def execute(cls, folder: str, max_size: int) -> io.NodeOutput:
        files = list_files(path := host_folder(folder))
        captions = read_captions([file.caption for file in files.values()], path)
        pictures = read_pictures([file.path for file in files.values()], max_size, NodeProgress())
        return io.NodeOutput([to_image(picture) for picture in pictures], list(files), captions)
