"""A concept set's own file: safetensors, under a suffix that no host lists as an embedding."""

import json
from pathlib import Path
from typing import Any, get_args

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ..kernels.concepts.concept import ENCODERS, Concept, ConceptSet, Role, Source
from ..kernels.errors import UserError
from ..kernels.limits import CONCEPTS, PICTURES
from ..kernels.pictures import THUMBNAIL_SIZE
from .embeddings import checked_vectors
from .files import check_version

SUFFIX = ".concepts"
VERSION = 1
METADATA_KEY = "concept_set"
THUMBNAIL = (3, THUMBNAIL_SIZE, THUMBNAIL_SIZE)


def set_bytes(concepts: ConceptSet) -> bytes:
    tensors = {"weights": concepts.weights.float()}
    if concepts.masks is not None:
        tensors["masks"] = concepts.masks
    if concepts.typicality is not None:
        tensors["typicality"] = concepts.typicality
    for index, concept in enumerate(concepts.concepts):
        tensors |= {f"concepts.{index}.{key}": values for key, values in concept.vectors.items()}
        if concept.thumbnail is not None:
            tensors[f"concepts.{index}.thumbnail"] = concept.thumbnail
    for index, picture in enumerate(concepts.pictures):
        tensors[f"pictures.{index}.thumbnail"] = picture.thumbnail
    header = {
        "version": VERSION,
        "family": concepts.family,
        "concepts": [{"name": concept.name, "role": concept.role} for concept in concepts.concepts],
        "pictures": [picture.name for picture in concepts.pictures],
        "settings": dict(concepts.settings),
    }
    # safetensors refuses tensors that share memory.
    own = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    return save(own, {METADATA_KEY: json.dumps(header)})


def read_set(path: Path) -> ConceptSet:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[METADATA_KEY])
            check_version(header["version"], VERSION, path)
            CONCEPTS.check(len(header["concepts"]), f"'{path.name}'")
            PICTURES.check(len(header["pictures"]), f"'{path.name}'")
            names = file.keys()
            return _assemble(header, {name: file.get_tensor(name) for name in names}, path)
    except UserError:
        raise
    except Exception as error:  # the header may hold anything that JSON can
        raise UserError(
            f"'{path.name}' is damaged, or is not a concept set ({error!r:.200})."
        ) from error


def _assemble(header: dict[str, Any], tensors: dict[str, Tensor], path: Path) -> ConceptSet:
    def optional(name: str, *shape: int | None, dtype: torch.dtype = torch.uint8) -> Tensor | None:
        return _checked(tensors, name, dtype, *shape) if name in tensors else None

    encoders = ENCODERS[header["family"]]
    concepts = tuple(
        Concept(
            entry["name"],
            checked_vectors({key: tensors[f"concepts.{index}.{key}"] for key in encoders}, path),
            entry["role"],
            optional(f"concepts.{index}.thumbnail", *THUMBNAIL),
        )
        for index, entry in enumerate(header["concepts"])
    )
    pictures = tuple(
        Source(name, _checked(tensors, f"pictures.{index}.thumbnail", torch.uint8, *THUMBNAIL))
        for index, name in enumerate(header["pictures"])
    )
    names = [concept.name for concept in concepts] + [picture.name for picture in pictures]
    named = all(isinstance(name, str) for name in names)
    if not named or any(concept.role not in get_args(Role) for concept in concepts):
        raise ValueError("a name or a role is not valid")
    if not concepts or len({concept.name for concept in concepts}) < len(concepts):
        raise ValueError("it has no concepts, or two of one name")
    weights = _checked(tensors, "weights", torch.float32, len(pictures), len(concepts))
    masks = optional("masks", *weights.shape, None, None)
    typicality = optional("typicality", *weights.shape, dtype=torch.float32)
    settings = {**header["settings"]}
    return ConceptSet(header["family"], concepts, pictures, weights, settings, masks, typicality)


def _checked(
    tensors: dict[str, Tensor], name: str, dtype: torch.dtype, *shape: int | None
) -> Tensor:
    """A copy, which does not keep the file open. None in the shape stands for any size above 0."""
    tensor = tensors[name]
    fits = tensor.ndim == len(shape) and all(
        size > 0 if wanted is None else size == wanted
        for size, wanted in zip(tensor.shape, shape, strict=True)
    )
    if not fits or tensor.dtype != dtype or not tensor.isfinite().all():
        raise ValueError(f"{name} has the wrong shape, type or values")
    return tensor.clone()
