"""Latents as safetensors files."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ..kernels.errors import UserError
from ..kernels.matching.generator import Latents
from .files import check_version, name_to_save, numbered, saving, write_atomically

FORMAT, VERSION = "concept-discovery-latents", 1
SUFFIX = ".safetensors"


def write_latents(latents: Latents, folder: Path, name: str) -> Path:
    """A name that is taken gets a number, so that nothing is ever overwritten."""
    name = name_to_save(name)
    if not latents.codes.isfinite().all():
        raise UserError("These latents hold NaN or infinite values, so they were not saved.")
    metadata = {"format": FORMAT, "version": str(VERSION), "label": str(latents.label)}
    paths = (folder / f"{stem}{SUFFIX}" for stem in numbered(name))
    with saving("the latents"):
        folder.mkdir(parents=True, exist_ok=True)
        path = next(path for path in paths if not path.exists())
        write_atomically({path: save({"codes": latents.codes.contiguous()}, metadata)})
    return path


def read_latents(path: Path) -> Latents:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("it was not written by Save GAN Latents")
            check_version(int(metadata["version"]), VERSION, path)
            codes = file.get_tensor("codes").to(torch.float32, copy=True)
        if codes.ndim < 2 or not codes.numel() or not codes.isfinite().all():
            raise ValueError("it is damaged")
        return Latents(codes, int(metadata["label"]))
    except UserError:
        raise
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise UserError(f"Cannot read the latents '{path.name}': {error}.") from error
