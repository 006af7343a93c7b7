"""How well the maps find garments in known places, on the demo model."""

import argparse
from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment

from ..backends.comfy.attention import ComfyAttentionBackend
from ..backends.resident import Resident
from ..demo.garments import GARMENTS, unseen_set
from ..demo.model import Checkpoint, load_checkpoint
from ..demo.scenes import overlaps, peak_hits, scenes
from ..kernels.concepts.analysis.maps import MapSettings, concept_maps, to_masks
from ..kernels.concepts.concept import ConceptSet
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.settings import Settings
from ..kernels.concepts.editing import subset
from ..kernels.pictures import resized
from ..networks.extractors import load_extractor
from ._timing import clock

# The defaults were chosen on trousers, sneakers, bags and pullovers.
NAMES = ("tshirt", "dress", "boot", "sandal")
SIDE = 128  # of a picture with two garments
DEFAULT = MapSettings()
CONTENDERS = {
    "denoising (default)": DEFAULT,
    "denoising, no smoothing": replace(DEFAULT, smoothing=0),
    "attention": replace(DEFAULT, method="attention"),
}


def discovered(demo: Checkpoint) -> ConceptSet:
    """Concepts from five unlabelled pictures of each garment, put in the order of `NAMES`."""
    known = unseen_set(NAMES, 5, seed=2)
    settings = Settings(num_concepts=len(NAMES), steps=100, samples=0, ignore_colour=True)
    backend, features = ComfyAttentionBackend(*demo), Resident(load_extractor())
    concepts = discover(backend, list(known.pictures), settings, lambda: features).concepts
    members = torch.stack([known.garments == GARMENTS.index(name) for name in NAMES]).float()
    return subset(concepts, linear_sum_assignment(members @ concepts.weights, True)[1].tolist())


def compare(demo: Checkpoint, concepts: ConceptSet, count: int) -> None:
    pictures, truth = scenes(NAMES, count, each=2, side=SIDE, seed=1)
    there, backend = truth.any((2, 3)), ComfyAttentionBackend(*demo, SIDE)
    print(f"  {'':26}peak on it   IoU   absent: area   seconds a picture")

    def report(name: str, maps: torch.Tensor, seconds: float = 0) -> None:
        masks = to_masks(maps, DEFAULT.threshold)
        hits, iou = peak_hits(maps, truth).mean(), overlaps(masks, truth).mean()
        print(f"  {name:26}{hits:8.2f}{iou:9.2f}{masks[~there].mean():10.3f}{seconds:14.2f}")

    print(f"  {'a random place':26}{truth[there].float().mean():8.2f}")
    report("brightness alone", pictures.amax(1, keepdim=True).expand(truth.shape))
    for name, settings in CONTENDERS.items():
        started = clock()
        maps = concept_maps(backend, concepts, list(pictures), settings)
        seconds = (clock() - started) / count
        report(name, torch.stack([resized(m, SIDE, SIDE) for m in maps]), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=16, help="pictures")
    count, demo = parser.parse_args().count, load_checkpoint()
    compare(demo, discovered(demo), count)
