"""Ours, k-means on the same features, the ceiling and the paper's method, on the one trainer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor

from ..backends.comfy.managed import Managed
from ..kernels.concepts.discovery.settings import FAST, Settings
from ..kernels.features import Extractor, Loadable
from ..kernels.grouping import Groups, GroupSettings, find_groups
from ..kernels.grouping.by_hand import confirmed_groups
from ..kernels.grouping.features import NO_STORE, Describer, stacked
from ..kernels.pictures import InMemory
from ..networks.extractors import load_extractor
from ._garment_sets import CLASSES, garment_set


@cache
def dinov2() -> Loadable[Extractor]:
    return Managed(load_extractor())


def pictures_of(number: int) -> InMemory:
    return InMemory(list(garment_set(number).pictures))


def found_groups(number: int, _: int) -> Groups:
    """With no suggested words, as the demo's CLIP learned the labels."""
    return find_groups(pictures_of(number), dinov2(), GroupSettings(CLASSES, ignore_colour=True))


def k_means_groups(number: int, seed: int) -> Groups:
    """On the very features that ours starts from."""
    entries = Describer(dinov2(), NO_STORE, in_grey=True).describe(pictures_of(number), ["subject"])
    labels = KMeans(CLASSES, n_init=10, random_state=seed).fit_predict(stacked(entries, "subject"))
    return _labelled(number, torch.from_numpy(labels))


def true_groups(number: int, _: int) -> Groups:
    return _labelled(number, garment_set(number).garments)


def _labelled(number: int, labels: Tensor) -> Groups:
    """In the order of their first pictures, as ours are, so that equal groups train alike."""
    members = F.one_hot(labels.unique(return_inverse=True)[1])
    return confirmed_groups(pictures_of(number), members[:, members.argmax(0).argsort()])


@dataclass(frozen=True)
class Method:
    title: str
    groups: Callable[[int, int], Groups] | None = None  # from a set's number and a seed
    settings: Settings = field(default_factory=Settings)
    stops: tuple[int, ...] = (FAST.least_steps, 0)  # where it is measured; 0 is on convergence


PAPER = Settings(method="paper", learning_rate=0.02)
SIMPLEX = replace(PAPER, sum_to_one=True, learning_rate=0.08)
PAPER_STOPS = (300, 1500, 3000)
METHODS = {
    "ours": Method("Ours", found_groups),
    "k-means": Method("k-means on the same features", k_means_groups),
    "labels": Method("True labels", true_groups),
    "paper": Method("Paper, free weights", None, PAPER, PAPER_STOPS),
    "simplex": Method("Paper, sum of 1", None, SIMPLEX, PAPER_STOPS),
}
