"""Where the host keeps things. A workflow can name nothing outside these folders."""

from pathlib import Path

import folder_paths

PICTURE_ROOTS = (
    "concept_pictures"  # a key that the server's owner may add to extra_model_paths.yaml
)


def picture_roots() -> list[Path]:
    extra, _ = folder_paths.folder_names_and_paths.get(PICTURE_ROOTS, ([], None))
    return [Path(root) for root in (folder_paths.get_input_directory(), *extra)]


def embedding_roots() -> list[Path]:
    """The folder to save in comes first."""
    return [Path(root) for root in folder_paths.get_folder_paths("embeddings")]


def lora_roots() -> list[Path]:
    """The folder to save in comes first."""
    return [Path(root) for root in folder_paths.get_folder_paths("loras")]


def output_folder() -> Path:
    return Path(folder_paths.get_output_directory())


def kept_folder(name: str) -> Path:
    """For the pack's own files. Not under `temp`, which the host empties when it starts."""
    return Path(folder_paths.get_user_directory()) / "concept_discovery" / name


def shortened(path: Path) -> str:
    """From ComfyUI's own folder on, if it lies there."""
    base = Path(folder_paths.base_path)
    return path.relative_to(base).as_posix() if path.is_relative_to(base) else str(path)


def download_entry(file: Path) -> dict[str, str]:
    """How a job's history lists a file in the output folder, so that `/view` can serve it."""
    subfolder = file.parent.relative_to(output_folder()).as_posix()
    return {"filename": file.name, "subfolder": subfolder, "type": "output"}
