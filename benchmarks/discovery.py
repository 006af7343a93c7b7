"""The design of the paper's tables 1 and 3, on the demo model: five classes of five pictures.

Each run is stored as it ends, and a stored run is not made again.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import torch

from ..backends.comfy.diffusion import ComfyBackend
from ..demo.host import PACK
from ..demo.judge import matched_accuracy
from ..demo.model import load_checkpoint
from ..formats.concept_sets import set_files
from ..formats.files import write_atomically
from ..formats.snapshots import SnapshotFolder
from ..kernels.concepts.analysis.metrics import divergences
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.concepts.discovery.trainer import State
from ._discovery_methods import METHODS
from ._discovery_report import plot, tables
from ._garment_sets import CLASSES, REPORTED, drawn_garments, garment_set
from ._precision import DTYPES, usable
from ._timing import clock

SAMPLES = 64  # of each concept, as in the paper


@dataclass(frozen=True)
class OneRun(SnapshotFolder):
    """Keeps a run's state whatever its length, so that each stop goes on from the one before."""

    name: str

    def load(self, key: str) -> State | None:
        return super().load(self.name)

    def save(self, key: str, state: State) -> None:
        super().save(self.name, state)


def scores(found: Discovery, number: int) -> dict[str, float]:
    """Accuracy after one-to-one matching, and the paper's KL divergence from even coverage."""
    truth, count = garment_set(number).garments, len(found.concepts.concepts)
    seen = drawn_garments(load_checkpoint(), found.concepts, SAMPLES * CLASSES // count).flatten()
    drawn_by, classes = torch.arange(len(seen)) // SAMPLES, truth.unique()
    return {
        "accuracy": matched_accuracy(drawn_by, seen, classes),
        "kl": divergences((seen[:, None] == classes).sum(0))["kl_to_uniform"],
        "grouped": matched_accuracy(found.concepts.weights.argmax(1), truth, classes),
    }


def runs(key: str, number: int, seed: int, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """One method on one set, at each of its stops."""
    method, folder = METHODS[key], options.results
    rate = options.learning_rate or method.settings.learning_rate
    name = f"{key}-set{number}-seed{seed}-rate{rate}-{options.precision}"
    seconds = 0.0
    for stop in (stop for stop in method.stops if stop <= options.most_steps):
        path = folder / f"{name}-{stop}.json"
        if not path.exists():
            if options.stored:
                return
            settings = replace(method.settings, seed=seed, steps=stop, learning_rate=rate)
            backend, started = ComfyBackend(*load_checkpoint(DTYPES[options.precision])), clock()
            with usable(DTYPES[options.precision]):
                snapshots = OneRun(folder, name) if stop else SnapshotFolder(folder)
                found = method.run(backend, garment_set(number), settings, snapshots)
            row = {"method": key, "set": number, "seed": seed, "stop": stop, "rate": rate}
            row |= {"seconds": seconds + clock() - started, "passes": found.report["cost"]}
            row |= {"steps": found.report["steps"], **scores(found, number)}
            files = {path.with_suffix(end): data for end, data in set_files(found.concepts).items()}
            write_atomically(files | {path: json.dumps(row).encode()})
        row = json.loads(path.read_bytes())
        seconds = row["seconds"]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", type=int, nargs="+", default=REPORTED, help="Tune on 4 and up.")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--most-steps", type=int, default=3000, help="Of the paper's method.")
    parser.add_argument("--learning-rate", type=float, default=0.0)
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--results", type=Path, default=PACK / ".host" / "discovery-benchmark")
    parser.add_argument("--stored", action="store_true", help="Only report the stored runs.")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed, number, key in product(options.seeds, options.sets, options.methods):
        for row in runs(key, number, seed, options):
            print(json.dumps(row), flush=True)
            rows.append(row)
    print(tables(rows))
    plot(rows, options.results / "accuracy-against-cost.png")
