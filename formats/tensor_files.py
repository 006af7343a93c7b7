"""Safetensors files whose bytes follow from their content."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

ALIGNMENT = 8  # bytes, which is also the size of the header's length


def tensor_bytes(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """The library writes metadata in an order of chance, so that is added here."""
    # It refuses views, and tensors that share memory.
    plain = save({k: v.clone(memory_format=torch.contiguous_format) for k, v in tensors.items()})
    if not metadata:
        return plain
    start = ALIGNMENT + int.from_bytes(plain[:ALIGNMENT], "little")
    entries = {"__metadata__": dict(metadata)} | json.loads(plain[ALIGNMENT:start])
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % ALIGNMENT)
    return b"".join([len(header).to_bytes(ALIGNMENT, "little"), header, memoryview(plain)[start:]])


def read_metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return file.metadata() or {}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """They are views of the file, so copy those that are kept."""
    with safe_open(path, "pt") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}


def json_tensor(value: object) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def from_json_tensor(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())
