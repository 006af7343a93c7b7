"""Digests that stand for inputs and results, and are the same in every process."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

SAMPLED = 61  # values of a weight


def digest(*parts: object) -> str:
    """A tensor counts by its values, a mapping by its items, and anything else by its `repr`."""
    hashed = hashlib.sha256()
    for chunk in _chunks(parts):
        hashed.update(chunk)
    return hashed.hexdigest()[:32]


def sampled(weight: Tensor) -> Tensor:
    """Enough values to tell one trained weight from another, without reading gigabytes."""
    return weight.detach().flatten()[:: weight.numel() // SAMPLED + 1].float()


def _chunks(parts: Iterable[object]) -> Iterator[bytes | memoryview]:
    for part in parts:
        if isinstance(part, Tensor):
            yield f"{part.dtype}{list(part.shape)}".encode()
            yield part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
        elif isinstance(part, Mapping):
            for key in sorted(part):
                yield from _chunks((key, part[key]))
        else:
            yield f"{part!r},".encode()
