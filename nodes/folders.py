"""The `folder` input: which folders a workflow may name, and when their files have changed."""

from pathlib import Path

from comfy_api.latest import io

from ..backends.comfy.folders import picture_roots
from ..formats.files import file_stamp
from ..formats.picture_folders import every_file, find_folder, list_files


def folder_input(optional: bool = False) -> io.String.Input:
    tooltip = "A folder inside ComfyUI's input folder."
    return io.String.Input("folder", default="pictures", optional=optional, tooltip=tooltip)


def host_folder(name: str) -> Path:
    return find_folder(name, picture_roots())


def folder_stamp(name: str | None) -> str | float:
    """A name that comes over a wire is not known yet, so that folder is read each time."""
    return float("nan") if name is None else file_stamp(*every_file(list_files(host_folder(name))))
