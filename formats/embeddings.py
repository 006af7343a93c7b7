"""Textual-inversion embeddings, one concept to a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import ParameterDict

from ..kernels.concepts.concept import Concept, ConceptSet
from ..kernels.diffusion.backend import Family, Vectors
from ..kernels.errors import UserError
from .files import check_version, one_word
from .tensor_files import read_metadata, read_tensors, tensor_bytes
from .torch_files import is_safetensors, read_torch_file, unpacked_size

SUFFIXES = (".safetensors", ".pt", ".pti", ".bin")
KEYS: Mapping[Family, Mapping[str, str]] = {
    "SD1": {"l": "emb_params"},
    "SD2": {"h": "emb_params"},
    "SDXL": {"l": "clip_l", "g": "clip_g"},
}
VERSION, VERSION_KEY = 1, "concept_discovery_version"
SD2_WIDTH, SDXL_WIDTHS = 1024, {"l": 768, "g": 1280}
MOST_VECTORS, WIDEST = 75 * 4, 8192
MOST_PARTS = 8  # of a file that is a list
LARGEST_FILE = 64 * 2**20


def embedding_bytes(
    family: Family, vectors: Vectors, metadata: Mapping[str, str] | None = None
) -> bytes:
    """A safetensors file that ComfyUI, diffusers and A1111 all read."""
    tensors = {name: vectors[key].float() for key, name in KEYS[family].items()}
    return tensor_bytes(tensors, {VERSION_KEY: str(VERSION), **(metadata or {})})


def read_embedding(path: Path) -> ConceptSet:
    """An embedding from any of the usual tools, as a set of one concept named after the file."""
    try:
        _check_size(unpacked_size(path), path)
        found = _safetensors(path) if is_safetensors(path) else _pickled(path)
        family, vectors = vectors_in(found, path)
        concept = Concept(one_word(path.stem), vectors)
    except UserError:
        raise
    except Exception as error:  # damaged data can make an unpickler raise anything
        raise UserError(
            f"Cannot read the embedding '{path.name}'. It is damaged, or it holds more than "
            "tensors and so could run code. Get the file again, as safetensors if you can."
        ) from error
    return ConceptSet.without_pictures(family, concept)


def vectors_in(found: Any, path: Path) -> tuple[Family, Vectors]:
    """From what that file holds, in any trainer's layout."""
    family, vectors = _layout(_tensors(found), path)
    return family, checked_vectors(vectors, path)


def checked_vectors(vectors: Vectors, path: Path) -> Vectors:
    """As float32 [n, D], with the same n for every encoder, and no longer tied to the file."""
    rows = {key: torch.atleast_2d(values.detach()) for key, values in vectors.items()}
    if not all(map(_plausible, rows.values())) or len(set(map(len, rows.values()))) != 1:
        found = " and ".join(f"{list(values.shape)} of {values.dtype}" for values in rows.values())
        raise UserError(
            f"'{path.name}' does not hold an embedding of 1 to {MOST_VECTORS} vectors, but {found}."
        )
    rows = {key: values.to(torch.float32, copy=True) for key, values in rows.items()}
    if not all(values.isfinite().all() for values in rows.values()):
        raise UserError(f"'{path.name}' holds NaN or infinite values, so it cannot be used.")
    return rows


def _plausible(values: Tensor) -> bool:
    """A pickled tensor of a few bytes can claim any shape, so this comes before any copy."""
    matrix = values.ndim == 2 and values.is_floating_point()
    return matrix and 0 < len(values) <= MOST_VECTORS and 0 < values.shape[1] <= WIDEST


def _tensors(found: Any) -> list[tuple[Any, Tensor]]:
    """With their keys. A number beside the vectors, such as a count of steps, is passed over."""
    if isinstance(found, Mapping) and "string_to_param" in found:
        found = found["string_to_param"]
    if isinstance(found, Mapping) and len(found) == 1:
        (found,) = found.values()
    parts = found if isinstance(found, list | tuple) and len(found) <= MOST_PARTS else [found]
    tables = [part if isinstance(part, Mapping | ParameterDict) else {"": part} for part in parts]
    entries = (entry for table in tables for entry in table.items())
    return [(key, value) for key, value in entries if isinstance(value, Tensor) and value.ndim]


def _layout(tensors: list[tuple[Any, Tensor]], path: Path) -> tuple[Family, Vectors]:
    """Each trainer has keys of its own for SDXL's pair, which its widths give away."""
    if (by_key := dict(tensors)).keys() == set(KEYS["SDXL"].values()) and len(tensors) == 2:
        return "SDXL", {key: by_key[name] for key, name in KEYS["SDXL"].items()}
    by_width = {values.shape[-1]: values for _, values in tensors}
    if by_width.keys() == set(SDXL_WIDTHS.values()) and len(tensors) == 2:
        return "SDXL", {key: by_width[width] for key, width in SDXL_WIDTHS.items()}
    if len(tensors) != 1:
        raise UserError(
            f"'{path.name}' is not an embedding of one concept: it holds {len(tensors)} tensors, "
            "where SD1 and SD2 have one, and SDXL has one that is 768 wide and one of 1280."
        )
    ((_, only),) = tensors
    family: Family = "SD2" if only.shape[-1:] == (SD2_WIDTH,) else "SD1"
    return family, dict.fromkeys(KEYS[family], only)


def _safetensors(path: Path) -> dict[str, Tensor]:
    check_version(int(read_metadata(path).get(VERSION_KEY, VERSION)), VERSION, path)
    return read_tensors(path)


def _pickled(path: Path) -> Any:
    try:
        # Latent Diffusion's trainer saved its vectors in a ParameterDict, which is only data.
        return read_torch_file(path, [ParameterDict])
    except UserError as error:
        raise UserError(f"Cannot load '{path.name}': {error}.") from error


def _check_size(size: int, path: Path) -> None:
    if size > LARGEST_FILE:
        raise UserError(
            f"'{path.name}' holds more than {LARGEST_FILE >> 20} MiB, the limit for an embedding. "
            "A checkpoint has a folder and a loader of its own."
        )
