"""Low-rank adaptation (Hu et al., 2021): a layer's weight gains `up @ down`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from ..hashing import digest


class Factors(NamedTuple):
    """With the alpha and the strength multiplied in."""

    down: Tensor  # [r, inputs], or for a convolution [r, inputs, height, width]
    up: Tensor  # [outputs, r]


@dataclass(frozen=True, eq=False)
class Lora:
    layers: Mapping[str, Factors]  # by their names in a kohya file: lora_unet_..., lora_te_...

    @cached_property
    def adapts_text(self) -> bool:
        return any(name.startswith("lora_te") for name in self.layers)

    @property
    def size(self) -> int:
        """The number of its values."""
        return sum(each.numel() for own in self.layers.values() for each in own)

    @cached_property
    def identity(self) -> str:
        """The same in any precision that holds its values."""
        return digest(
            {name: digest(*(each.float() for each in own)) for name, own in self.layers.items()}
        )
