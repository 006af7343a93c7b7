"""Discovery of pairs, of parts and in awkward sets, judged by what the concepts draw.

Each trial draws its own garments and tints. Trials 4 to 21 were tuned on.
"""

import argparse
from collections.abc import Sequence
from itertools import product

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ..backends.comfy.composed_conditioning import encode_composition
from ..backends.comfy.diffusion import ComfyBackend
from ..demo.garments import GARMENTS, TINTS, unseen_set
from ..demo.judge import judge, matched_accuracy
from ..demo.model import Checkpoint, load_checkpoint
from ..demo.scenes import scenes
from ..demo.stock import generate
from ..kernels.concepts.as_trained import rival_groups
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.concepts.discovery.settings import Settings
from ..kernels.grouping.by_hand import confirmed_groups
from ..kernels.pictures import InMemory
from ..kernels.rng import generator_for
from ._discovery_methods import dinov2
from ._garment_sets import HELD_OUT, drawn_garments
from ._grouped import matched_iou

PAIRS = list(product(range(3), repeat=2))
SAMPLES = 16  # of each pair, and twice as many of each part


def some_of(count: int, trial: int, how_many: int = 3) -> Tensor:
    return torch.randperm(count, generator=generator_for("kinds", count, trial))[:how_many]


def concept_of_each(weights: Tensor, shown: Tensor) -> dict[int, int]:
    """Match the classes that the pictures show [N, classes] to concepts [N, K], one to one."""
    return dict(zip(*linear_sum_assignment(shown.float().T @ weights, maximize=True), strict=True))


def pairs(demo: Checkpoint, trial: int, missing: int) -> tuple[Discovery, str]:
    """Three garments in three tints, with three pictures of each pair but the missing."""
    garments, tints = some_of(len(GARMENTS), trial), some_of(len(TINTS), trial)
    absent = [(0, 0), (1, 1)][:missing]
    shown = torch.tensor([pair for pair in PAIRS if pair not in absent]).repeat(3, 1)
    shapes = [unseen_set([GARMENTS[g]], len(shown), trial).pictures.amax(1) for g in garments]
    colours = torch.tensor(list(TINTS.values()))[tints, :, None, None]
    pictures = [shapes[g][n] * colours[t] for n, (g, t) in enumerate(shown)]
    settings = Settings(6, "subjects and looks", samples=0)
    found = discover(ComfyBackend(*demo), pictures, settings, dinov2)

    concepts, names = found.concepts, []
    for own, classes in zip(rival_groups(concepts), shown.T, strict=True):
        matched = concept_of_each(concepts.weights[:, own], F.one_hot(classes))
        names.append({kind: concepts.names[own[index]] for kind, index in matched.items()})
    right = dict.fromkeys(PAIRS, 0.0)
    for seed, (g, t) in enumerate(product(*names)):
        prompt = f"a photo of a <{names[0][g]}> AND a picture in the style of <{names[1][t]}>"
        composed = encode_composition(demo.clip, prompt, concepts=concepts)
        garment, tint = judge(generate(demo, *composed, count=SAMPLES, seed=seed))
        right[g, t] = float(((garment == garments[g]) & (tint == tints[t])).float().mean())
    line = f"{len(names[0])} + {len(names[1])} concepts, both right {sum(right.values()) / 9:.1%}"
    unseen = f", in the missing pairs {sum(right[pair] for pair in absent) / 2:.1%}"
    return found, line + (unseen if missing else "")


def parts(demo: Checkpoint, trial: int, told: bool) -> tuple[Discovery, str]:
    """Twelve scenes, each with two of three garments. The ceiling is `told` the true masks."""
    garments = some_of(len(GARMENTS), trial)
    made = scenes([GARMENTS[g] for g in garments], count=12, each=2, side=160, seed=trial)
    backend, pictures = ComfyBackend(*demo), list(made.pictures)
    settings = Settings(3, "parts", samples=0, ignore_colour=True)
    if told:
        masks, members = 255 * made.truth.byte(), made.truth.any((2, 3))
        groups = confirmed_groups(InMemory(pictures), members, masks=masks)
        found = discover(backend, None, settings, groups=groups)
    else:
        found = discover(backend, pictures, settings, dinov2)
    assert found.concepts.masks is not None
    seen = drawn_garments(demo, found.concepts, 2 * SAMPLES)
    matched = concept_of_each(found.concepts.weights, made.truth.any((2, 3)))
    right = torch.stack([seen[concept] == garments[kind] for kind, concept in matched.items()])
    each = " + ".join(f"{share:.0%}" for share in right.float().mean(1))
    overlap = matched_iou(found.concepts.masks / 255, made.truth)
    return found, f"IoU {overlap:.2f}, its own garment in {right.float().mean():.1%} ({each})"


def awkward(demo: Checkpoint, trial: int, sizes: Sequence[int]) -> tuple[Discovery, str]:
    """Garments in groups of these sizes. Those that come once are strays, and get no concept."""
    garments, count = some_of(len(GARMENTS), trial, len(sizes)), sum(size > 1 for size in sizes)
    drawn = (
        unseen_set([GARMENTS[g]], size, trial) for g, size in zip(garments, sizes, strict=True)
    )
    pictures = [picture for each in drawn for picture in each.pictures]
    found = discover(
        ComfyBackend(*demo), pictures, Settings(count, samples=0, ignore_colour=True), dinov2
    )
    seen = drawn_garments(demo, found.concepts, 2 * SAMPLES)
    drawn_by = torch.arange(count).repeat_interleave(seen.shape[1])
    right = matched_accuracy(drawn_by, seen.flatten(), garments[:count])
    return (
        found,
        f"{len(found.concepts.strays)} set aside, its own garment in {right:.1%} of samples",
    )


def main() -> None:
    kinds = {
        "pairs": lambda demo, trial: pairs(demo, trial, missing=0),
        "missing": lambda demo, trial: pairs(demo, trial, missing=2),
        "parts": lambda demo, trial: parts(demo, trial, told=False),
        "true-masks": lambda demo, trial: parts(demo, trial, told=True),
        "plain": lambda demo, trial: awkward(demo, trial, (5, 5, 5)),
        "strays": lambda demo, trial: awkward(demo, trial, (5, 5, 5, 1, 1, 1)),
        "unequal": lambda demo, trial: awkward(demo, trial, (12, 6, 3)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=list(kinds))
    parser.add_argument("--trials", type=int, nargs="+", default=HELD_OUT)
    options, demo = parser.parse_args(), load_checkpoint()
    for kind, trial in product(options.kinds, options.trials):
        found, line = kinds[kind](demo, trial)
        names = ", ".join(GARMENTS[g] for g in some_of(len(GARMENTS), trial))
        print(f"{kind} {trial} ({names}): {line}, {found.report['cost']:,} passes", flush=True)
