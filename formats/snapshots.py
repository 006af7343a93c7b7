"""Unfinished training runs, one safetensors file each."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from safetensors import SafetensorError

from ..kernels.concepts.discovery.parameters import State
from .stores import Store

MOST_BYTES, ABANDONED_AFTER = 2**30, timedelta(days=30)
LEAST_RUNS = 3  # one run of LoRAs can be over the size alone, and must outlast a trial beside it


@dataclass(frozen=True)
class SnapshotFolder:
    folder: Path

    @property
    def store(self) -> Store:
        return Store(self.folder, ".snapshot", MOST_BYTES, ABANDONED_AFTER, LEAST_RUNS)

    def load(self, key: str) -> State | None:
        try:
            return self.store.read_tensors(key)
        except SafetensorError:
            logging.warning("The snapshot %s is damaged. Starting again.", key)
            return None

    def save(self, key: str, state: State) -> None:
        self.store.write_tensors(key, state)

    def remove(self, key: str) -> None:
        self.store.remove(key)
