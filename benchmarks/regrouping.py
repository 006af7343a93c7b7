"""Ways to let the model correct the features: how many pictures end in the right group.

Each way of regrouping trains for the steps before the first one, and then solves all the weights.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from statistics import mean

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.comfy.diffusion import ComfyBackend
from ..demo.model import load_checkpoint
from ..kernels.concepts.as_trained import prompts_for, rival_groups
from ..kernels.concepts.discovery.discover import sources_of, train
from ..kernels.concepts.discovery.initialise import seeds_of
from ..kernels.concepts.discovery.loop import REGROUP_AT, NoSnapshots
from ..kernels.concepts.discovery.profiles import Profiler
from ..kernels.concepts.discovery.regrouping import prior_from
from ..kernels.concepts.discovery.scoring import Scorer
from ..kernels.concepts.discovery.settings import Settings
from ..kernels.concepts.grouping import group_pictures
from ..kernels.diffusion.backend import Backend
from ..kernels.diffusion.denoiser import Denoiser
from ..kernels.progress import unobserved
from ..kernels.workers import ALONE
from ._discovery_methods import dinov2
from ._garment_sets import CLASSES, garment_set
from ._grouped import rightly_grouped

SURE, FAINT = 0.8, 0.1


def groupings(backend: Backend, batch: Tensor) -> dict[str, Tensor]:
    pictures, latents = list(batch), backend.encode_pictures(batch)
    profiler = Profiler(backend, 0, NoSnapshots(), unobserved)
    (view,) = group_pictures(dinov2(), pictures, ["subject"], CLASSES)
    (mended,) = group_pictures(dinov2(), pictures, ["subject"], CLASSES, opinion=profiler)
    own, prior = view.members, prior_from(view)
    closeness = view.closeness.where(own > 0, torch.nan)
    sure = closeness >= closeness.nanmedian(0).values.clamp(max=SURE)
    plain = replace(seeds_of([view]), typicality=None)
    ways = {
        "regrouped by the loss alone": replace(plain, prior=(prior > 0).float()),
        "regrouped with the features as a prior": plain,
        "the same, with doubtful pictures held out of training": replace(
            plain, weights=sure.float()
        ),
        "the same, trained on soft weights": replace(
            plain, weights=F.normalize(prior * (prior > FAINT), p=1)
        ),
        "the second opinion, then regrouped with it as a prior": seeds_of([mended]),
    }
    settings = Settings(steps=REGROUP_AT[0], samples=0)
    found = {"the features alone": view.groups, "with the model's second opinion": mended.groups}
    for name, seeds in ways.items():
        first, belief, sources = replace(seeds, prior=None), seeds.prior, sources_of(pictures)
        assert belief is not None
        concepts = train(backend, pictures, sources, first, settings, None, NoSnapshots()).concepts
        with backend.loaded(gradients=False):
            scorer = Scorer(Denoiser(backend), latents, 0, ALONE, unobserved)
            solved = scorer.weights(prompts_for(concepts), belief, rival_groups(concepts), name)
        found[name] = solved.argmax(1).where(solved.any(1), -1)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, nargs="+", default=range(20, 26))
    backend, shares = ComfyBackend(*load_checkpoint()), defaultdict(list)
    for number in parser.parse_args().sets:
        data = garment_set(number)
        for name, groups in groupings(backend, data.pictures).items():
            shares[name].append(rightly_grouped(groups, data.garments))
        print(number, *(f"{values[-1]:.2f}" for values in shares.values()), flush=True)
    for name, values in shares.items():
        print(f"{mean(values):.1%}  {name}")
