"""Random numbers that depend on their purpose alone, and not on what was drawn before."""

import hashlib

import torch


def generator_for(*purpose: int | str) -> torch.Generator:
    """A CPU generator, so that a seed gives the same numbers whichever device computes."""
    digest = hashlib.sha256(repr(purpose).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8], "little"))


def stratified(count: int, low: float, high: float, generator: torch.Generator) -> torch.Tensor:
    """One uniform draw from each of `count` equal parts of an interval, in rising order."""
    parts = (torch.arange(count) + torch.rand(count, generator=generator)) / count
    return low + (high - low) * parts
