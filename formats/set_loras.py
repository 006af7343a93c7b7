"""The LoRAs in a set's folder. Each is a whole LoRA file, which the set knows by its content."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError

from ..kernels.diffusion.lora import Lora
from ..kernels.errors import UserError
from .loras import lora_in, reading_lora
from .model_metadata import IDENTITY, Metadata
from .tensor_files import read_metadata, read_tensors

# After a concept's stem. Among embeddings a LoRA has the first alone, so that no host lists it.
MARK = ".lora"
ENDINGS = (MARK, f"{MARK}.safetensors")


def lora_files(folder: Path, identities: Collection[str]) -> dict[Path, Metadata]:
    """Those of the concepts that have these identities."""
    found = {}
    for path in (path for ending in ENDINGS for path in sorted(folder.glob(f"[!.]*{ending}"))):
        with suppress(OSError, SafetensorError):
            found[path] = read_metadata(path)
    return {path: each for path, each in found.items() if each.get(IDENTITY) in identities}


def loras_beside(path: Path, identities: Collection[str]) -> dict[str, Lora]:
    """By their own identities, so one whose numbers have changed is not taken for the set's."""
    loras: dict[str, Lora] = {}
    for file in (file for ending in ENDINGS for file in path.parent.glob(f"[!.]*{ending}")):
        if loras.keys() >= set(identities):
            break
        with suppress(UserError), reading_lora(file):
            lora = lora_in(read_tensors(file))
            loras[lora.identity] = lora
    return loras
