"""The demo data: Fashion-MNIST (Zalando Research, MIT), enlarged and tinted."""

import gzip
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
RESOLUTION = 64
GARMENTS = (
    "tshirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot",
)  # fmt: skip
TINTS = {
    "white": (1.0, 1.0, 1.0),
    "red": (1.0, 0.2, 0.2),
    "green": (0.2, 1.0, 0.2),
    "blue": (0.25, 0.4, 1.0),
    "yellow": (1.0, 1.0, 0.2),
}

Split = Literal["train", "t10k"]


class Garments(NamedTuple):
    pictures: torch.Tensor  # [N, 3, 64, 64] in [0, 1]
    garments: torch.Tensor  # [N], indices into GARMENTS
    tints: torch.Tensor  # [N], indices into TINTS


@cache
def read_split(split: Split) -> tuple[torch.Tensor, torch.Tensor]:
    """Grey bytes [N, 1, 28, 28] and labels [N]."""

    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((FOLDER / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header))

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


def enlarged(grey: torch.Tensor) -> torch.Tensor:
    """Bytes [N, 1, 28, 28] to pictures [N, 1, 64, 64] in [0, 1], with a border."""
    return F.interpolate(F.pad(grey / 255, [2] * 4), RESOLUTION, mode="bilinear")


def tinted(split: Split, indices: torch.Tensor, generator: torch.Generator) -> Garments:
    """Those pictures of the split, each in a random tint."""
    grey, labels = read_split(split)
    tints = torch.randint(len(TINTS), indices.shape, generator=generator)
    colours = torch.tensor(list(TINTS.values()))[tints]
    return Garments(enlarged(grey[indices]) * colours[:, :, None, None], labels[indices], tints)


def training_batch(size: int, generator: torch.Generator) -> Garments:
    """Random pictures of the training split."""
    indices = torch.randint(len(read_split("train")[1]), (size,), generator=generator)
    return tinted("train", indices, generator)


def unseen_set(garments: Sequence[str], each: int, seed: int, split: Split = "t10k") -> Garments:
    """`each` pictures of every named garment, shuffled. The training split is for tuning."""
    generator = torch.Generator().manual_seed(seed)
    labels = read_split(split)[1]
    order = torch.randperm(len(labels), generator=generator)
    chosen = torch.cat([order[labels[order] == GARMENTS.index(name)][:each] for name in garments])
    return tinted(split, chosen[torch.randperm(len(chosen), generator=generator)], generator)
