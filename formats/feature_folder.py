"""What extractors made of pictures and words, one safetensors file each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from .stores import Store

WRITES_BETWEEN_TIDYING = 500  # it looks at every file, and there is one for each picture


@dataclass(frozen=True)
class FeatureFolder(Store):
    """A `FeatureStore` for one run. A damaged file counts as none."""

    suffix: str = ".features"
    most_bytes: int = 2**31
    unused_for: timedelta = timedelta(days=90)
    _writes: Iterator[int] = field(default_factory=count, repr=False, compare=False)
    _refused: list[str] = field(default_factory=list, repr=False, compare=False)

    def load(self, key: str) -> dict[str, Tensor] | None:
        with suppress(SafetensorError):
            return load(content) if (content := self.read(key)) else None
        return None

    def save(self, key: str, tensors: dict[str, Tensor]) -> None:
        """After one write has failed, and been logged, no other is tried."""
        apart = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        if not self._refused and not self.write(key, save(apart)):
            self._refused.append(key)

    def tidy(self, keep: str = "") -> None:
        if next(self._writes) % WRITES_BETWEEN_TIDYING == 0:
            super().tidy(keep)
