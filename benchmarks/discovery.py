"""The design of the paper's table 1, on the demo model: five classes of five pictures.

Each run is stored as it ends, and the same code does not make it again.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

from ..backends.comfy.diffusion import ComfyBackend
from ..demo.host import PACK
from ..demo.judge import matched_accuracy
from ..demo.model import load_checkpoint
from ..formats.snapshots import SnapshotFolder
from ..kernels.concepts.analysis.metrics import divergences
from ..kernels.concepts.concept import ConceptSet
from ..kernels.concepts.discovery.assignment import by_groups
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.trainer import State
from ..kernels.hashing import digest
from ._discovery_methods import METHODS, pictures_of
from ._discovery_report import table
from ._garment_sets import HELD_OUT, TUNING, drawn_garments, garment_set
from ._stored import Row, StoredRuns, code_version

SAMPLES = 32  # of each concept


@dataclass(frozen=True)
class OneRun(SnapshotFolder):
    """Keeps a run's state whatever its length, so that each stop goes on from the one before."""

    name: str

    def load(self, key: str) -> State | None:
        return super().load(self.name)

    def save(self, key: str, state: State) -> None:
        super().save(self.name, state)


def rightly_placed(weights: Tensor, number: int) -> float:
    """The share of a set's pictures whose heaviest concept is their class's. A stray is wrong."""
    truth, placed = garment_set(number).garments, weights.any(1)
    groups = weights.float().argmax(1)[placed]
    return matched_accuracy(groups, truth[placed], truth.unique()) * float(placed.float().mean())


def generated(concepts: ConceptSet, number: int) -> Row:
    """Accuracy after one-to-one matching, and the paper's KL divergence from even coverage."""
    seen = drawn_garments(load_checkpoint(), concepts, SAMPLES).flatten()
    drawn_by, classes = torch.arange(len(seen)) // SAMPLES, garment_set(number).garments.unique()
    return {
        "accuracy": matched_accuracy(drawn_by, seen, classes),
        "kl": divergences((seen[:, None] == classes).sum(0))["kl_to_uniform"],
    }


def runs(key: str, number: int, seed: int, stored: StoredRuns) -> Iterator[Row]:
    """One method on one set, at each of its stops. Methods with equal groups share a run."""
    method = METHODS[key]
    settings = replace(method.settings, seed=seed)
    row: Row = {"method": key, "set": number, "seed": seed}
    groups = method.groups(number, seed) if method.groups else None
    pictures, given = pictures_of(number), []
    if groups:
        given = [groups.members, by_groups(groups).candidates]
        row |= {"grouped": rightly_placed(groups.members, number)}
        row |= {"doubtful": int(groups.doubtful.sum()), "strays": len(groups.strays)}
    name = digest(number, settings, *given)

    def run(stop: int) -> Row:
        found = discover(
            ComfyBackend(*load_checkpoint()),
            None if groups else pictures,
            replace(settings, steps=stop),
            groups=groups,
            snapshots=OneRun(stored.folder, name),
        )
        steps, concepts = found.report["steps"], found.concepts
        return {
            **stored.row(f"{name}-drawn-{steps}", lambda: generated(concepts, number)),
            "placed": rightly_placed(concepts.weights, number),
            "steps": steps,
            "passes": found.report["cost"],
        }

    for stop in method.stops:
        yield row | {"stop": stop} | stored.row(f"{name}-{stop}", partial(run, stop))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["ours", "k-means"])
    tuning = f"Tune on {TUNING[0]} to {TUNING[-1]}."
    parser.add_argument("--sets", type=int, nargs="+", default=HELD_OUT, help=tuning)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--results", type=Path, default=PACK / ".host" / "discovery-benchmark")
    options = parser.parse_args()
    stored, rows = StoredRuns(options.results, code_version()), []
    for seed, number, key in product(options.seeds, options.sets, options.methods):
        for row in runs(key, number, seed, stored):
            print(json.dumps(row), flush=True)
            rows.append(row)
    print(f"\nCode {stored.code}\n\n{table(rows)}")
