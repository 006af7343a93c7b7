"""Sets of unlabelled garments, and what the concepts that were found in them draw."""

import shutil
from collections.abc import Sequence

import torch
from torch import Tensor

from ..backends.comfy.folders import embedding_roots
from ..demo.garments import GARMENTS, Garments, unseen_set
from ..demo.judge import judge
from ..demo.model import Checkpoint
from ..demo.stock import generate
from ..formats.library import save_concepts
from ..kernels.concepts.concept import ConceptSet
from ..kernels.rng import generator_for

TUNING = range(4, 1000)  # sets of the training split. All others are of the test split
HELD_OUT = range(2000, 2008)  # discovery is reported on these, so they must shape nothing
CLASSES, PICTURES_EACH = 5, 5


def class_set(number: int) -> list[str]:
    """Five garments, drawn at random."""
    drawn = torch.randperm(len(GARMENTS), generator=generator_for("classes", number))[:CLASSES]
    return [GARMENTS[index] for index in sorted(drawn)]


def garment_set(number: int) -> Garments:
    names, seed = class_set(number), 100 + number
    return unseen_set(names, PICTURES_EACH, seed, "train" if number in TUNING else "t10k")


def drawn_garments(checkpoint: Checkpoint, concepts: ConceptSet, each: int) -> Tensor:
    """What the judge sees [K, each] when the stock nodes sample the saved embeddings."""
    saved = save_concepts(concepts, "benchmark", embedding_roots()[:1])
    try:
        prompts: Sequence[str] = [f"a photo of a embedding:{n}" for n in saved.embeddings.values()]
        pictures = [generate(checkpoint, p, count=each, seed=s) for s, p in enumerate(prompts)]
    finally:
        shutil.rmtree(saved.files[0].parent)
    return judge(torch.cat(pictures))[0].view(len(prompts), each)
