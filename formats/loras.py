"""LoRA files. They are written in kohya's layout, and read in those of the usual trainers."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ..kernels.concepts.strength import scaled
from ..kernels.diffusion.backend import Family, Vectors
from ..kernels.diffusion.families import ANY_FLOW
from ..kernels.diffusion.lora import Factors, Lora
from ..kernels.errors import UserError
from .embeddings import KEYS, vectors_in
from .lora_keys import (
    MARKS,
    family_of,
    flow_name,
    in_family,
    is_for_transformer,
    kohya_name,
    layer_and_part,
    other_kind,
)
from .model_metadata import Metadata, stated_family, stated_flow_family, stated_trigger
from .tensor_files import read_metadata, read_tensors
from .torch_files import is_safetensors, listing, read_torch_file, unpacked_size

SUFFIXES = (".safetensors", ".sft", ".pt", ".pth", ".ckpt", ".bin")
BUNDLED = "bundle_emb."  # A1111's way to keep an embedding in a LoRA
PEFT_CONFIG, DIFFUSERS_CONFIG = "adapter_config.json", "lora_adapter_metadata"
LARGEST_FILE = 4 * 2**30
USE_THE_LOADER = "Apply it to the whole model with ComfyUI's Load LoRA."


@dataclass(frozen=True)
class LoraFile:
    family: Family
    lora: Lora
    trigger: str
    vectors: Vectors  # of an embedding that is bundled with it


def lora_tensors(lora: Lora) -> dict[str, Tensor]:
    """An alpha of the rank is a scale of 1, in every program."""
    tensors = {}
    for name, (down, up) in lora.layers.items():
        tensors[f"{name}.lora_down.weight"] = down
        tensors[f"{name}.lora_up.weight"] = up[..., None, None] if down.ndim == 4 else up
        tensors[f"{name}.alpha"] = torch.tensor(float(len(down)))
    return tensors


def lora_in(tensors: Mapping[str, Tensor], config: Mapping[str, Any] | None = None) -> Lora:
    """With its layers named as the keys have them. `config` is peft's."""
    parts: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if not (found := layer_and_part(key)) or found[1] in parts[found[0]]:
            kind = other_kind(key)
            raise UserError(
                f"it is {kind}, and only a plain LoRA can be a concept. {USE_THE_LOADER}"
                if kind
                else f"it holds '{key:.100}', which is no part of a plain LoRA."
            )
        parts[found[0]][found[1]] = tensor
    if not parts:
        raise UserError("it holds no LoRA.")
    return Lora({name: _factors(name, own, config or {}) for name, own in parts.items()})


def is_lora(path: Path) -> bool:
    """Of any kind, going by the names of its tensors."""
    with suppress(Exception):  # its reader will say that it is damaged
        if is_safetensors(path):
            with safe_open(path, "pt") as file:
                return any(map(MARKS.search, file.keys()))
        return bool(MARKS.search(listing(path).decode("latin-1")))
    return False


def read_trigger(path: Path) -> str:
    with reading_lora(path):
        return stated_trigger(read_metadata(path)) if is_safetensors(path) else ""


def read_lora(path: Path) -> LoraFile:
    """Every tensor of the file is applied, or the file is refused."""
    with reading_lora(path):
        if (size := unpacked_size(path)) > LARGEST_FILE:
            raise UserError(f"it holds more than {LARGEST_FILE >> 30} GiB, the limit for a LoRA.")
        safe = is_safetensors(path)
        metadata = read_metadata(path) if safe else {}
        tensors = read_tensors(path) if safe else _pickled(path, size)
        if family := stated_flow_family(metadata):
            return LoraFile(family, lora_in(tensors), stated_trigger(metadata), {})
        bundled = [tensors.pop(key) for key in sorted(tensors) if key.startswith(BUNDLED)]
        lora = lora_in(tensors, _peft_config(path, metadata))
        if is_for_transformer(lora.layers) and not bundled:
            layers = _renamed(lora, flow_name, "it adapts a text encoder other than CLIP, in")
            return LoraFile(ANY_FLOW, Lora(layers), stated_trigger(metadata), {})
        layers = _renamed(lora, kohya_name, "it is not for SD1, SD2 or SDXL, which have no layer")
        family = family_of(layers, stated_family(metadata))
        lora = Lora({in_family(name, family): each for name, each in layers.items()})
        vectors = _bundled_vectors(bundled, family, path)
        return LoraFile(family, lora, stated_trigger(metadata), vectors)


@contextmanager
def reading_lora(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Cannot load '{path.name}': {str(error).rstrip('.')}.") from error
    except Exception as error:  # damaged data can make a reader raise anything
        raise UserError(
            f"Cannot read the LoRA '{path.name}'. It is damaged, or it holds more than tensors and "
            "so could run code. Get the file again, as safetensors if you can."
        ) from error


def _factors(name: str, parts: Mapping[str, Tensor], config: Mapping[str, Any]) -> Factors:
    if not {"down", "up"} <= parts.keys():
        raise UserError(f"one of the two factors of {name:.100} is missing.")
    down, up = _copied(parts["down"]), _copied(parts["up"])
    if "mid" in parts:  # LoCon's Tucker form, whose kernel lies between two plain factors
        down = torch.einsum("abhw,bi->aihw", parts["mid"].float(), down.flatten(1).float())
    plain = down.ndim in (2, 4) and up.ndim in (2, 4) and down.numel() and up.numel()
    if not plain or up[0].numel() != len(down) or up.shape[1] != len(down):
        raise UserError(f"the factors of {name:.100} are not those of a linear or 2D layer.")
    scale = (
        float(parts["alpha"]) / len(down) if "alpha" in parts else _peft_scale(name, down, config)
    )
    factors = scaled(Factors(down.contiguous(), up.flatten(1)), scale)
    if not all(each.isfinite().all() for each in factors):
        raise UserError("it holds NaN or infinite values.")
    return factors


def _copied(factor: Tensor) -> Tensor:
    """Apart from its file, and in a type that torch computes in."""
    if not factor.is_floating_point():
        raise UserError(f"it holds factors of {factor.dtype}.")
    dtype = factor.dtype if factor.element_size() == 2 else torch.float32
    return factor.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)


def _peft_config(path: Path, metadata: Metadata) -> Mapping[str, Any]:
    """peft keeps its alpha in a file of its own, and diffusers keeps that in the metadata."""
    if DIFFUSERS_CONFIG in metadata:
        return json.loads(metadata[DIFFUSERS_CONFIG])
    beside = path.with_name(PEFT_CONFIG)
    return (
        json.loads(beside.read_bytes()) if path.stem == "adapter_model" and beside.is_file() else {}
    )


def _peft_scale(name: str, down: Tensor, config: Mapping[str, Any]) -> float:
    network = name.partition(".")[0]
    own = {key.removeprefix(f"{network}."): value for key, value in config.items()}
    if "lora_alpha" not in own:
        return 1
    patterns = (own.get("alpha_pattern") or {}).items()
    special = (alpha for end, alpha in patterns if f".{name}".endswith(f".{end.lstrip('^')}"))
    rank = math.sqrt(len(down)) if own.get("use_rslora") else len(down)
    return next(special, own["lora_alpha"]) / rank


def _renamed(lora: Lora, name_of: Callable[[str], str | None], fault: str) -> dict[str, Factors]:
    layers = {}
    for spelling, factors in lora.layers.items():
        if not (name := name_of(spelling)):
            raise UserError(f"{fault} {spelling:.100}. {USE_THE_LOADER}")
        if name in layers:
            raise UserError(f"it holds {name:.100} twice, under two spellings.")
        layers[name] = factors
    return layers


def _bundled_vectors(bundled: list[Tensor], family: Family, path: Path) -> Vectors:
    if len(bundled) > len(KEYS[family]):
        raise UserError(f"it holds several embeddings, and a concept has one. {USE_THE_LOADER}")
    if not bundled:
        return {}
    own_family, vectors = vectors_in(dict(enumerate(bundled)), path)
    if own_family != family:
        raise UserError(f"it is for {family}, but the embedding in it is for {own_family}.")
    return vectors


def _pickled(path: Path, size: int) -> dict[str, Tensor]:
    found = read_torch_file(path)
    tensors = dict(found.get("state_dict", found))
    # A pickled tensor of a few bytes can claim any shape.
    if sum(tensor.numel() for tensor in tensors.values()) > size:
        raise ValueError("it claims more values than it holds")
    return tensors
