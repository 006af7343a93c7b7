"""A concept set's own file: safetensors, under a suffix that no host lists as an embedding.

What a large set holds of its pictures goes in a second file. That has no names of concepts in it,
so the sets that differ only in those can share it.
"""

import json
import math
from pathlib import Path
from typing import Any, get_args

import torch
from safetensors import safe_open
from safetensors.torch import load, save
from torch import Tensor

from ..kernels.concepts.concept import Concept, ConceptSet, Role, Source
from ..kernels.concepts.prompts import check_template, templates_for
from ..kernels.diffusion.backend import ENCODERS
from ..kernels.errors import UserError
from ..kernels.hashing import digest
from ..kernels.limits import CONCEPTS, PICTURES
from ..kernels.pictures import THUMBNAIL_SIZE
from .embeddings import checked_vectors
from .files import check_version

SUFFIX, PICTURES_SUFFIX = ".concepts", ".pictures"
VERSION = 2
METADATA_KEY = "concept_set"
THUMBNAIL = (3, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
MOST_PICTURES_INSIDE = 100  # about 5 MB
MOST_ASPECT = 10_000  # of a picture's longer side to its shorter
CONCEPT_FIELDS = {
    "name": str,
    "role": str,
    "templates": list,
    "resolution": int,
    "name_is_suggested": bool,
}

Header = dict[str, Any]


def set_files(concepts: ConceptSet) -> dict[str, bytes]:
    """The contents of its files, by suffix. The set's own comes last."""
    tensors, header, files = set_tensors(concepts), set_header(concepts), {}
    if len(concepts.pictures) > MOST_PICTURES_INSIDE:
        large = [name for name in tensors if name.startswith(("pictures.", "masks"))]
        apart = {name: tensors.pop(name) for name in large}
        header["pictures_file"], files[PICTURES_SUFFIX] = digest(apart), save(apart)
    return files | {SUFFIX: save(tensors, {METADATA_KEY: json.dumps(header)})}


def set_header(concepts: ConceptSet) -> Header:
    return {
        "version": VERSION,
        "family": concepts.family,
        "concepts": [{key: getattr(c, key) for key in CONCEPT_FIELDS} for c in concepts.concepts],
        "pictures": [picture.name for picture in concepts.pictures],
        "settings": dict(concepts.settings),
    }


def set_tensors(concepts: ConceptSet) -> dict[str, Tensor]:
    tensors = {"weights": concepts.weights.float(), "masks": concepts.masks}
    if set(aspects := [picture.aspect for picture in concepts.pictures]) - {1}:
        tensors["aspects"] = torch.tensor(aspects, dtype=torch.float64)
    for index, concept in enumerate(concepts.concepts):
        tensors |= {f"concepts.{index}.{key}": values for key, values in concept.vectors.items()}
        tensors[f"concepts.{index}.thumbnail"] = concept.thumbnail
    for index, picture in enumerate(concepts.pictures):
        tensors[f"pictures.{index}.thumbnail"] = picture.thumbnail
    return {
        name: tensor.clone(memory_format=torch.contiguous_format)  # safetensors refuses views
        for name, tensor in tensors.items()
        if tensor is not None
    }


def read_set(path: Path) -> ConceptSet:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[METADATA_KEY])
            check_version(header["version"], VERSION, path)
            CONCEPTS.check(len(header["concepts"]), f"'{path.name}'")
            PICTURES.check(len(header["pictures"]), f"'{path.name}'")
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
            return assemble(header, tensors | _tensors_beside(path, header), path)
    except UserError:
        raise
    except Exception as error:  # the header may hold anything that JSON can
        raise UserError(
            f"'{path.name}' is damaged, or is not a concept set ({error!r:.200})."
        ) from error


def assemble(header: Header, tensors: dict[str, Tensor], path: Path) -> ConceptSet:
    def optional(name: str, *shape: int | None, dtype: torch.dtype = torch.uint8) -> Tensor | None:
        return _checked(tensors, name, dtype, *shape) if name in tensors else None

    entries = _from_version_1(header) if header["version"] == 1 else header["concepts"]
    encoders = ENCODERS[header["family"]]
    concepts = tuple(
        Concept(
            vectors=checked_vectors(
                {key: tensors[f"concepts.{k}.{key}"] for key in encoders}, path
            ),
            thumbnail=optional(f"concepts.{k}.thumbnail", *THUMBNAIL),
            **_checked_fields(entry),
        )
        for k, entry in enumerate(entries)
    )
    count = len(header["pictures"])
    aspects = optional("aspects", count, dtype=torch.float64)
    if aspects is None:  # all are square, as the central crops of version 1 are
        aspects = torch.ones(count)
    if not (aspects.log().abs() <= math.log(MOST_ASPECT)).all():
        raise ValueError("a picture's shape is not valid")
    pictures = tuple(
        Source(name, _checked(tensors, f"pictures.{n}.thumbnail", torch.uint8, *THUMBNAIL), aspect)
        for n, (name, aspect) in enumerate(zip(header["pictures"], aspects.tolist(), strict=True))
    )
    if not all(isinstance(picture.name, str) for picture in pictures):
        raise ValueError("a picture's name is not valid")
    if not concepts or len({concept.name for concept in concepts}) < len(concepts):
        raise ValueError("it has no concepts, or two of one name")
    weights = _checked(tensors, "weights", torch.float32, len(pictures), len(concepts))
    masks = optional("masks", *weights.shape, None, None)
    settings = {**header["settings"]}
    return ConceptSet(header["family"], concepts, pictures, weights, settings, masks)


def _from_version_1(header: Header) -> list[Header]:
    """There the templates and the resolution were the whole set's."""
    entries, settings = header["concepts"], header["settings"]
    templates = templates_for([each["role"] for each in entries], settings.get("templates", ()))
    shared = {"resolution": settings.get("resolution", 0), "name_is_suggested": False}
    return [e | shared | {"templates": list(t)} for e, t in zip(entries, templates, strict=True)]


def _tensors_beside(path: Path, header: Header) -> dict[str, Tensor]:
    if "pictures_file" not in header:
        return {}
    beside = path.with_suffix(PICTURES_SUFFIX)
    tensors = load(beside.read_bytes()) if beside.is_file() else {}
    if digest(tensors) != header["pictures_file"]:
        raise UserError(
            f"'{path.name}' needs the file '{beside.name}' that was saved with it, in the same "
            "folder. Copy the set's whole folder."
        )
    return tensors


def _checked_fields(entry: Header) -> dict[str, Any]:
    typed = all(type(entry[key]) is kind for key, kind in CONCEPT_FIELDS.items())
    if not typed or entry["role"] not in get_args(Role):
        raise ValueError("a concept's name, role or recipe is not valid")
    for template in entry["templates"]:
        check_template(template)
    return {key: entry[key] for key in CONCEPT_FIELDS} | {"templates": tuple(entry["templates"])}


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
