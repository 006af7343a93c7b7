"""The methods of the paper's table 1, ours, and the ceiling, all on the one trainer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor

from ..backends.comfy.managed import Managed
from ..demo.garments import Garments
from ..kernels.concepts.discovery.discover import discover
from ..kernels.concepts.discovery.keeping import Snapshots
from ..kernels.concepts.discovery.result import Discovery
from ..kernels.concepts.discovery.settings import Settings
from ..kernels.diffusion.backend import Backend
from ..kernels.features import Extractor, Loadable
from ..kernels.grouping.by_hand import confirmed_groups
from ..kernels.grouping.features import NO_STORE, Describer, stacked
from ..kernels.pictures import InMemory
from ..networks.extractors import load_extractor
from ._garment_sets import CLASSES


@cache
def dinov2() -> Loadable[Extractor]:
    return Managed(load_extractor())


def subject_features(data: Garments) -> Tensor:
    """The very features that ours starts from."""
    describer = Describer(dinov2(), NO_STORE, in_grey=True)
    return stacked(describer.describe(InMemory(list(data.pictures)), ["subject"]), "subject")


def k_means(points: Tensor, seed: int) -> Tensor:
    return torch.from_numpy(
        KMeans(CLASSES, n_init=10, random_state=seed).fit_predict(points)
    ).long()


@dataclass(frozen=True)
class Method:
    title: str
    settings: Settings = field(default_factory=Settings)
    # With these, it is one textual inversion for each group, by our own fast recipe.
    groups: Callable[[Garments, int], Tensor] | None = None
    stops: tuple[int, ...] = (0,)  # the steps at which it is measured; 0 is on convergence

    def run(
        self, backend: Backend, data: Garments, settings: Settings, snapshots: Snapshots
    ) -> Discovery:
        pictures = list(data.pictures)
        if self.groups is None:
            in_grey = replace(settings, ignore_colour=True)
            return discover(backend, pictures, in_grey, dinov2, snapshots=snapshots)
        groups = confirmed_groups(InMemory(pictures), F.one_hot(self.groups(data, settings.seed)))
        return discover(backend, None, settings, groups=groups, snapshots=snapshots)


PAPER = Settings(method="paper", learning_rate=0.02)
PAPER_STOPS = (150, 300, 600, 1500, 3000)
METHODS = {
    "single": Method("One textual inversion", groups=lambda data, _: 0 * data.garments),
    "pixels": Method(
        "k-means on pixels", groups=lambda data, seed: k_means(data.pictures.flatten(1), seed)
    ),
    "features": Method(
        "k-means on DINOv2", groups=lambda data, seed: k_means(subject_features(data), seed)
    ),
    "paper": Method("Paper, free weights", PAPER, stops=PAPER_STOPS),
    "simplex": Method(
        "Paper, sum of 1", replace(PAPER, sum_to_one=True, learning_rate=0.08), stops=PAPER_STOPS
    ),
    "ours": Method("Ours"),
    "labels": Method(
        "True labels", groups=lambda data, _: data.garments.unique(return_inverse=True)[1]
    ),
}
