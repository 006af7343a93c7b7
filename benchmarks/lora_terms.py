"""Concepts with LoRAs at work: two side by side, and five of one class in the classifier.

The likeness benchmark's stored runs with `--no-words` are used or made. One more set has class
words as triggers.
"""

import argparse
from functools import partial
from itertools import permutations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import comfy.utils
import nodes
import torch

from ..backends.comfy.choosing import backend_for
from ..backends.comfy.composed_conditioning import encode_composition
from ..demo.garments import Split
from ..demo.host import PACK
from ..demo.model import RESOLUTION, Checkpoint, load_checkpoint
from ..demo.stock import encode_text, generate
from ..formats.library import find_saved, load_concepts
from ..formats.private_store import PrivateStore
from ..kernels.concepts.classification.classifier import classify
from ..kernels.concepts.classification.settings import ClassifierSettings
from ..kernels.concepts.concept import ConceptSet
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.settings import Settings
from . import likeness
from ._likeness_runs import Drawer, as_saved, concepts_of_subjects
from ._peers import with_lora
from ._stored import StoredRuns, code_version
from ._subjects import SUBJECTS, Subject, subjects, training_pictures

SAMPLES, NEW_VIEWS = 2, 20  # of each ordered pair; of each subject
HALVES = "a photo of a {0} {2}(0 0.5) AND a photo of a {1} {2}(0.5 1)"


def side_by_side(
    demo: Checkpoint, concepts: ConceptSet, drawers: list[Drawer], chosen: list[Subject]
) -> dict[str, float]:
    """For each way, the share of pictures whose halves are both nearest to their own garment."""
    names = [f"<{concepts.names[index]}>" for index in concepts_of_subjects(concepts.weights)]
    both: dict[str, list[torch.Tensor]] = {}
    for seed, (left, right) in enumerate(permutations(range(SUBJECTS), 2)):
        (first, one), (second, other) = drawers[left], drawers[right]
        stacked = with_lora(with_lora(demo, first), second)
        ways: dict[str, tuple[Checkpoint, Any]] = {}
        for region in ("MASK", "AREA"):
            own = HALVES.format(names[left], names[right], region)
            ways[f"A LoRA for each term, {region}"] = demo, _positive(demo, own, concepts)
            plain = HALVES.format(one, other, region)
            ways[f"Stacked, {region}"] = stacked, _positive(stacked, plain, None)
        ways["Stacked, the stock Set Area"] = stacked, _in_stock_areas(stacked, one, other)
        for way, (model, positive) in ways.items():
            samples = generate(model, positive, count=SAMPLES, seed=seed, width=2 * RESOLUTION)
            a, b = samples.chunk(2, dim=-1)
            both.setdefault(way, []).append(
                chosen[left].judged(a).own & chosen[right].judged(b).own
            )
    return {way: float(torch.cat(own).float().mean()) for way, own in sorted(both.items())}


def _positive(checkpoint: Checkpoint, prompt: str, concepts: ConceptSet | None) -> Any:
    return encode_composition(checkpoint.clip, prompt, concepts=concepts)[0]


def _in_stock_areas(checkpoint: Checkpoint, *triggers: str) -> Any:
    texts = (encode_text(checkpoint, f"a photo of a {trigger}") for trigger in triggers)
    place = partial(nodes.ConditioningSetAreaPercentage().append, width=0.5, height=1, y=0)
    return [
        e for x, text in zip((0, 0.5), texts, strict=True) for e in place(text, x=x, strength=1)[0]
    ]


def told_apart(demo: Checkpoint, concepts: ConceptSet, chosen: list[Subject]) -> float:
    """The share of new views that get the concept with most of their garment's pictures."""
    views = torch.cat([subject.new_views(NEW_VIEWS) for subject in chosen])
    found = classify(backend_for(*demo), concepts, list(views), ClassifierSettings()).predictions
    names = [concepts.names[index] for index in concepts_of_subjects(concepts.weights)]
    return sum(each.label == names[i // NEW_VIEWS] for i, each in enumerate(found)) / len(found)


def concepts_of(case: str, seed: int, split: Split, stored: StoredRuns) -> ConceptSet:
    """As Load Concepts reads them from the run's saved set."""
    name = f"{case}-{split}-{seed}"
    stored.row(name, partial(likeness.run, case, seed, split, stored, words=False))
    folder = stored.folder / name
    return load_concepts(find_saved("subjects", [folder]), private=PrivateStore(folder / "private"))


def with_class_words(demo: Checkpoint, chosen: list[Subject]) -> ConceptSet:
    """Triggers that differ are the fairest to stacked LoRAs, which have nothing else to go by."""
    settings = Settings(learn="lora", samples=0, words=tuple(each.word for each in chosen))
    views, _ = training_pictures(chosen)
    return discover(backend_for(*demo), list(views), settings, likeness.features).concepts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--split", choices=["t10k", "train"], default="t10k", help="Tune on train.")
    parser.add_argument("--results", type=Path, default=PACK / ".host" / "likeness-benchmark")
    parser.add_argument("--only", choices=["classifier", "words"], help="one kind of set")
    options = parser.parse_args()
    comfy.utils.set_progress_bar_enabled(False)
    demo = load_checkpoint()
    stored = StoredRuns(options.results / likeness.NO_WORDS, code_version())
    only = {"classifier": ["one-class"], "words": ["words"]}
    cases = only.get(options.only, ["words", "plain", "one-class"])
    for seed, case in product(options.seeds, cases):
        chosen = subjects(seed, options.split, one_class=case == "one-class")
        if case == "words":
            concepts = with_class_words(demo, chosen)
        else:
            concepts = concepts_of(case, seed, options.split, stored)
        print(f"Seed {seed}, {case}: {', '.join(subject.word for subject in chosen)}")
        print(f"  Triggers: {', '.join(each.trigger for each in concepts.concepts)}", flush=True)
        with torch.inference_mode(), TemporaryDirectory() as folder:
            shares = {"New views classified": told_apart(demo, concepts, chosen)}
            if options.only != "classifier":
                shares |= side_by_side(demo, concepts, as_saved(concepts, Path(folder)), chosen)
        for way, share in shares.items():
            print(f"  {way:32}{share:6.1%}", flush=True)
