"""Finished discoveries, one safetensors file each, so that none is trained twice."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load, save

from ..kernels.concepts.discovery.result import Discovery
from .concept_sets import assemble, set_header, set_tensors
from .stores import Store

MOST_BYTES = 2**31
TRAINING = "training."


@dataclass(frozen=True)
class ResultFolder:
    folder: Path

    @property
    def store(self) -> Store:
        return Store(self.folder, ".result", MOST_BYTES)

    def load(self, key: str) -> Discovery | None:
        try:
            return _discovery(content) if (content := self.store.read(key)) else None
        except Exception as error:  # damaged data can make a reader raise anything
            logging.warning("The kept result %s is damaged (%r). Training again.", key, error)
            return None

    def save(self, key: str, found: Discovery) -> bool:
        figures = {"losses": found.losses, "evaluations": found.evaluations}
        header = json.dumps(set_header(found.concepts) | figures).encode()
        tensors = set_tensors(found.concepts) | {
            "header": torch.tensor(list(header), dtype=torch.uint8),
            "samples": found.samples,
            **{TRAINING + name: each for name, each in (found.concepts.training or {}).items()},
        }
        return self.store.write(key, save(tensors))


def _discovery(content: bytes) -> Discovery:
    tensors = load(content)
    header = json.loads(tensors["header"].numpy().tobytes())
    training = {k.removeprefix(TRAINING): v for k, v in tensors.items() if k.startswith(TRAINING)}
    concepts = replace(assemble(header, tensors, Path("result")), training=training)
    losses = [(step, loss) for step, loss in header["losses"]]
    return Discovery(concepts, tensors["samples"], losses, header["evaluations"])
