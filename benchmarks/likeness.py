"""Whether a LoRA draws its own garment, and still follows a prompt, at the default settings.

Each run is stored as it ends, with its saved set, and the same code does not make it again.
"""

import argparse
import json
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from ..backends.comfy.choosing import backend_for
from ..backends.resident import Resident
from ..demo.checkpoints import LOADERS
from ..demo.garments import Split
from ..demo.host import PACK
from ..demo.judge import matched_accuracy
from ..formats.feature_folder import FeatureFolder
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.settings import Settings
from ..kernels.features import TextReader
from ..kernels.grouping import find_groups
from ..kernels.grouping.suggestions import with_suggestions
from ..kernels.pictures import InMemory
from ..networks.extractors import load_extractor
from ..networks.extractors.default_reader import DEFAULT_READER
from ._likeness_runs import as_saved, own_share, tinted_share
from ._stored import Row, StoredRuns, code_version
from ._subjects import SUBJECTS, VIEWS, rescaled, subjects, training_pictures

NO_WORDS = "no-words"  # the folder of the runs without suggestions


class Case(NamedTuple):
    captions: bool
    one_class: bool = False
    rescaled: bool = False


CASES = {
    "plain": Case(False),
    "captions": Case(True),
    "one-class": Case(False, one_class=True),
    "one-class-captions": Case(True, one_class=True),
    "rescaled": Case(False, rescaled=True),
    "rescaled-captions": Case(True, rescaled=True),
}


@cache
def features() -> Resident:
    return Resident(load_extractor())


@cache
def reader() -> Resident[TextReader]:
    """The real CLIP that suggests a user's words, which has never seen the demo's captions."""
    network = load_extractor(DEFAULT_READER)
    assert isinstance(network, TextReader)
    return Resident(network)


def run(
    name: str, seed: int, split: Split, stored: StoredRuns, model: str = "sd", words: bool = True
) -> Row:
    case, checkpoint = CASES[name], LOADERS[model]()
    if case.rescaled:
        checkpoint = rescaled(checkpoint, seed)
    chosen = subjects(seed, split, one_class=case.one_class)
    views, captions = training_pictures(chosen)
    pictures = InMemory(list(views), captions=captions if case.captions else None)
    settings, store = Settings(learn="lora"), FeatureFolder(stored.folder.parent / "features")
    groups = find_groups(pictures, features(), settings.grouping(), store)
    found = discover(
        backend_for(*checkpoint),
        None,
        settings,
        groups=with_suggestions(groups, reader(), store) if words else groups,
        extractors=lambda _: features(),
        feature_store=store,
    )
    concepts, truth = found.concepts, torch.arange(len(views)) // VIEWS
    drawers = as_saved(concepts, stored.folder / f"{name}-{split}-{seed}")
    return {
        "garments": [subject.word for subject in chosen],
        "triggers": [trigger for _, trigger in drawers],
        "placed": matched_accuracy(concepts.weights.argmax(1), truth, torch.arange(SUBJECTS)),
        "own": own_share(checkpoint, chosen, drawers),
        "tinted": tinted_share(checkpoint, chosen, drawers),
        "steps": found.report["steps"],
        "cards": [each.likeness and each.likeness.summary for each in concepts.concepts],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--model", choices=LOADERS, default="sd")
    parser.add_argument("--no-words", action="store_true", help="As where CLIP cannot be had.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--split", choices=["t10k", "train"], default="t10k", help="Tune on train.")
    parser.add_argument("--results", type=Path, default=PACK / ".host" / "likeness-benchmark")
    options = parser.parse_args()
    unet = options.model == "sd"
    possible = [name for name, case in CASES.items() if unet or not case.rescaled]
    if not set(cases := options.cases or possible) <= set(possible):
        parser.error("Only the sd model can be rescaled.")
    variant = Path("" if unet else options.model, NO_WORDS if options.no_words else "")
    stored = StoredRuns(options.results / variant, code_version())
    table = ["| Case | Seed | Rightly grouped | Own | In the prompted tint | Steps | Triggers |"]
    table.append("|---|---:|---:|---:|---:|---:|---|")
    for seed, name in product(options.seeds, cases):
        work = partial(run, name, seed, options.split, stored, options.model, not options.no_words)
        row = stored.row(f"{name}-{options.split}-{seed}", work)
        print(json.dumps({"case": name, "seed": seed, **row}), flush=True)
        shares = " | ".join(f"{row[key]:.0%}" for key in ("placed", "own", "tinted"))
        triggers = ", ".join(row["triggers"])
        table.append(f"| {name} | {seed} | {shares} | {row['steps']} | {triggers} |")
    print(f"\nCode {stored.code}\n", *table, sep="\n")
