"""What grouping needs of each picture. It is computed once, and then comes from a store."""

from typing import Protocol

from torch import Tensor


class FeatureStore(Protocol):
    """Keeps each picture's tensors under a key of hexadecimal digits. It may forget any."""

    def load(self, key: str) -> dict[str, Tensor] | None: ...

    def save(self, key: str, tensors: dict[str, Tensor]) -> None: ...


class NoStore:
    def load(self, key: str) -> None:
        return None

    def save(self, key: str, tensors: dict[str, Tensor]) -> None:
        """Keeps nothing."""


NO_STORE: FeatureStore = NoStore()
