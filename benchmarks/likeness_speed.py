"""The time to five LoRAs that draw their own garments, beside other trainers at their best.

Every trainer gets the sorted pictures and their class words, and is stopped at the first of a
rising series of lengths at which 90% of the samples are right. `--tune` finds the others' options.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ..backends.comfy.diffusion import ComfyBackend
from ..demo.model import Checkpoint, load_checkpoint
from ..kernels.concepts.concept import numbered_name
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.settings import Settings
from ..kernels.grouping import Group
from ..kernels.grouping.by_hand import confirmed_groups
from ..kernels.pictures import InMemory
from ._likeness_runs import PLAIN_SAMPLES, Drawer, as_saved, own_count, own_share, tinted_share
from ._peers import Options, Peer, Training, diffusers_recipe, train_lora_node
from ._subjects import SUBJECTS, VIEWS, Subject, subjects, training_pictures
from ._timing import clock

ENOUGH = 0.9
LENGTHS = [round(28 * 2 ** (n / 2)) for n in range(12)]  # 28 to 1,267 steps
TRIAL = 10  # steps, to time them
PEERS: dict[str, tuple[Peer, Options]] = {  # with the best that `--tune` found
    "Train LoRA": (train_lora_node, Options(rate=0.016, batch_size=2, rank=8)),
    "diffusers": (diffusers_recipe, Options(rate=0.008, batch_size=5, rank=16)),
}

# For a number of steps: each subject's LoRA, and the seconds that it took.
Trainer = Callable[[int], Iterator[tuple[Drawer, float]]]


@dataclass(frozen=True)
class Reached:
    steps: int
    seconds: float
    drawers: Sequence[Drawer]


def ours(chosen: list[Subject]) -> Trainer:
    """All of `discover` but its samples."""
    pictures = InMemory(list(training_pictures(chosen)[0]))
    members = torch.eye(SUBJECTS).repeat_interleave(VIEWS, 0)
    named = [Group(numbered_name(k), "subject", words=each.word) for k, each in enumerate(chosen)]

    def train(steps: int) -> Iterator[tuple[Drawer, float]]:
        checkpoint, settings = load_checkpoint(), Settings(learn="lora", steps=steps, samples=0)
        start = clock()
        groups = confirmed_groups(pictures, members, named)
        found = discover(ComfyBackend(*checkpoint), None, settings, groups=groups)
        seconds = clock() - start
        with TemporaryDirectory() as folder:
            for drawer in as_saved(found.concepts, Path(folder)):
                yield drawer, seconds / SUBJECTS

    return train


def one_by_one(peer: Peer, options: Options, chosen: list[Subject]) -> Trainer:
    @cache
    def training(k: int) -> Training:
        return peer(chosen[k].views(), f"a photo of a {chosen[k].word}", options)

    def train(steps: int) -> Iterator[tuple[Drawer, float]]:
        for k, subject in enumerate(chosen):
            weights, seconds = training(k)(steps)
            yield (weights, subject.word), seconds

    return train


def first_reached(
    checkpoint: Checkpoint, chosen: list[Subject], train: Trainer, limit: float
) -> Reached | None:
    """None if it would take longer than `limit`. A length is given up once it cannot succeed."""
    allowed = round((1 - ENOUGH) * SUBJECTS * PLAIN_SAMPLES)
    for steps in LENGTHS:
        drawers, total, wrong = [], 0.0, 0
        for k, (drawer, seconds) in enumerate(train(steps)):
            drawers.append(drawer)
            if (total := total + seconds) / len(drawers) * SUBJECTS > limit:
                return None
            if (
                wrong := wrong + PLAIN_SAMPLES - own_count(checkpoint, chosen[k], drawer, k)
            ) > allowed:
                break
        else:
            return Reached(steps, total, drawers)
    return None


def tune(name: str, candidates: Sequence[Options], seed: int, budget: float) -> None:
    """What each of the options reaches in about `budget` seconds for each subject."""
    checkpoint, chosen, peer = load_checkpoint(), subjects(seed, "train"), PEERS[name][0]
    print("| Trainer | Options | Steps | Seconds | Own |\n|---|---|---:|---:|---:|")
    for options in candidates:
        train = one_by_one(peer, options, chosen)
        steps = max(TRIAL, round(TRIAL * budget / next(train(TRIAL))[1]))
        drawers, seconds = zip(*train(steps), strict=True)
        own = own_share(checkpoint, chosen, drawers)
        print(f"| {name} | {options} | {steps} | {sum(seconds):.1f} | {own:.0%} |", flush=True)


def compare(name: str, train: Trainer, chosen: list[Subject], limit: float) -> str:
    checkpoint = load_checkpoint()
    if not (found := first_reached(checkpoint, chosen, train, limit)):
        return f"{name} | | over {limit:.0f} | |"
    own, tinted = (share(checkpoint, chosen, found.drawers) for share in (own_share, tinted_share))
    return f"{name} | {found.steps} | {found.seconds:.1f} | {own:.0%} | {tinted:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--split", choices=["t10k", "train"], default="t10k")
    parser.add_argument("--trainers", nargs="+", choices=["ours", *PEERS], default=["ours", *PEERS])
    parser.add_argument("--limit", type=float, default=120, help="Seconds for all five LoRAs.")
    parser.add_argument("--tune", choices=PEERS, help="On the training split, with the next four.")
    parser.add_argument("--budget", type=float, default=2, help="Seconds for each LoRA.")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.004, 0.008, 0.016, 0.032])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 2, 5])
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 32])
    given = parser.parse_args()
    if given.tune:
        grid = product(given.ranks, given.batch_sizes, given.rates)
        candidates = [Options(rate, batch_size, rank) for rank, batch_size, rate in grid]
        tune(given.tune, candidates, given.seeds[0], given.budget)
        return
    trainers = {"ours": ours} | {name: partial(one_by_one, *each) for name, each in PEERS.items()}
    print("| Seed | Trainer | Steps | Seconds | Own | Own, in the prompted tint |")
    print("|---:|---|---:|---:|---:|---:|")
    for seed, name in product(given.seeds, given.trainers):
        chosen = subjects(seed, given.split)
        print(
            f"| {seed} | {compare(name, trainers[name](chosen), chosen, given.limit)} |", flush=True
        )
