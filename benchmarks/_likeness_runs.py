"""Train on the subjects' views, and judge what the stock nodes then draw."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import comfy.utils
import torch
from torch import Tensor

from ..demo.garments import TINTS
from ..demo.model import Checkpoint
from ..demo.stock import generate
from ..formats.library import save_concepts
from ..formats.private_store import PrivateStore
from ..kernels.concepts.concept import ConceptSet
from ._peers import Weights, with_lora
from ._subjects import SUBJECTS, VIEWS, Subject

PLAIN_SAMPLES, TINTED_SAMPLES = 8, 2  # of each subject; the second in each of four tints

Drawer = tuple[Weights, str]  # a LoRA and its trigger


def as_saved(concepts: ConceptSet, folder: Path) -> list[Drawer]:
    """For each subject, the saved file of the concept that has most of its pictures."""
    saved = save_concepts(concepts, "subjects", [folder], private=PrivateStore(folder / "private"))
    names = [concepts.names[index] for index in concepts_of_subjects(concepts.weights)]
    return [(comfy.utils.load_torch_file(str(saved.loras[n])), saved.triggers[n]) for n in names]


def concepts_of_subjects(weights: Tensor) -> list[int]:
    return weights.view(SUBJECTS, VIEWS, -1).sum(1).argmax(1).tolist()


def own_count(checkpoint: Checkpoint, subject: Subject, drawer: Drawer, seed: int) -> int:
    """How many of `PLAIN_SAMPLES` are nearest to the subject."""
    weights, trigger = drawer
    adapted = with_lora(checkpoint, weights)
    samples = generate(adapted, f"a photo of a {trigger}", count=PLAIN_SAMPLES, seed=seed)
    return int(subject.judged(samples).own.sum())


def own_share(
    checkpoint: Checkpoint, chosen: Sequence[Subject], drawers: Sequence[Drawer]
) -> float:
    """The share of samples that are nearest to their own garment."""
    pairs = enumerate(zip(chosen, drawers, strict=True))
    return fmean(own_count(checkpoint, *pair, seed) / PLAIN_SAMPLES for seed, pair in pairs)


def tinted_share(
    checkpoint: Checkpoint, chosen: Sequence[Subject], drawers: Sequence[Drawer]
) -> float:
    """The share that are that and have the prompted tint, of some in every tint but white."""
    both = []
    for number, (subject, (weights, trigger)) in enumerate(zip(chosen, drawers, strict=True)):
        adapted = with_lora(checkpoint, weights)
        for index, tint in list(enumerate(TINTS))[1:]:
            prompt, seed = f"a photo of a {tint} {trigger}", number * len(TINTS) + index
            own, tints = subject.judged(generate(adapted, prompt, count=TINTED_SAMPLES, seed=seed))
            both.append(own & (tints == index))
    return float(torch.cat(both).float().mean())
