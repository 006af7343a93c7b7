"""Find latents whose pictures have the mean embedding of the inputs: the paper's equation 5."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from ..errors import UserError
from ..features import Extractor
from ..pictures import THUMBNAIL_SIZE, square, squares
from ..progress import Observer, Progress, unobserved
from .chunks import chunk_size, loss_and_gradient
from .descent import Descent, descend
from .generator import Generator, Latents, Style
from .mmd import Discrepancy
from .pool import draw_pool
from .similarity import Similarity
from .spaces import Space, SpaceName, search_space
from .whitening import Whitened

Method = Literal["fast", "paper"]

DESCENTS: dict[Method, Descent] = {
    "fast": Descent(
        Whitened, rate=0.1, most_steps=180, cooling=2 / 3, patience=15, tolerance=0.05, sharing=20
    ),
    "paper": Descent(torch.optim.Adam, rate=0.05, most_steps=1000),
}
CPU = torch.device("cpu")
PREVIEW_EVERY, PREVIEWED = 10, 9  # steps and pictures


@dataclass(frozen=True)
class MatchSettings:
    count: int = 4  # n, for each weighting
    steps: int = 0  # 0 leaves it to the method
    seed: int = 0
    method: Method = "fast"
    kernel: str = "inverse multiquadric"
    width: float = 1.0  # in median distances
    space: SpaceName = "W"
    style: Style = field(default_factory=Style)
    max_drift: float = 1.15  # in lengths of a typical random latent; the paper has only its clamp
    pool: int = 256
    memory: int = 2 * 2**30  # bytes, for the pictures that are differentiated together

    @property
    def descent(self) -> Descent:
        descent = DESCENTS[self.method]
        return descent.lasting(self.steps) if self.steps else descent


@dataclass(frozen=True)
class Networks:
    """A generator and the extractors that look at it, all frozen and on `device`."""

    gan: Generator
    mixture: Sequence[tuple[Extractor, float]]  # each with its share of the kernel
    device: torch.device = CPU

    @property
    def extractors(self) -> list[Extractor]:
        return [extractor for extractor, _ in self.mixture]


@dataclass(frozen=True, eq=False)
class Match:
    latents: Latents  # P x n of them, one weighting after another
    report: dict[str, Any]  # docs/matching.md lists the keys


@torch.enable_grad()
def match(
    networks: Networks,
    pictures: Sequence[Tensor],
    weights: Tensor,
    settings: MatchSettings,
    observe: Observer = unobserved,
) -> Match:
    """Solve one problem for each row of `weights` [P, m], all in one batch."""
    gan, count, descent = networks.gan, settings.count, settings.descent
    gan.check_can_draw(len(weights) * count, settings.style.label)
    if not pictures or not (weights.sum(1) > 0).all():
        raise UserError("There is nothing to match. Give a picture with a weight above 0.")
    used = weights.any(0)
    pictures = [picture for picture, wanted in zip(pictures, used, strict=True) if wanted]
    weights = weights[:, used].double() / weights.double().sum(1, keepdim=True)

    inputs = _input_features(networks, pictures, observe)
    size = max(settings.pool, 2 * count)
    pool = draw_pool(
        gan, networks.extractors, settings.style, size, settings.seed, networks.device, observe
    )
    shares = [share for _, share in networks.mixture]
    similarity = Similarity.fitted(settings.kernel, shares, inputs, pool.features, settings.width)
    discrepancy = Discrepancy(similarity, torch.cat(inputs, 1), weights)

    candidates = torch.cat(list(pool.features), 1)
    chosen = at_random = torch.arange(count).expand(len(weights), -1)
    if settings.method == "fast":
        chosen = discrepancy.herded(candidates, count)
    space = search_space(gan, settings.style, networks.device, settings.space)
    start = space.from_z(pool.z)[chosen]

    objective = _Objective(networks, space, discrepancy, start, settings, observe)
    confine = partial(
        space.confined, max_drift=settings.max_drift if settings.method == "fast" else math.inf
    )
    for iterate in descend(objective, confine, objective.shared, start, descent):
        if iterate.step == 0:
            first = iterate
        objective.progress = Progress("Matching", iterate.step, iterate.last_step)
        if iterate.step % PREVIEW_EVERY == 0:
            observe(replace(objective.progress, preview=_preview(space, iterate.points)))

    codes = space.codes(iterate.points.flatten(0, 1)).cpu().contiguous()
    report = {
        "mmd2_start": float(first.losses.mean()),
        "mmd2": float(iterate.losses.mean()),
        "mmd2_each": iterate.losses.tolist(),
        "mmd2_random": float(discrepancy(candidates[at_random]).mean()),
        "drift": float(space.drift(iterate.points).mean()),
        "steps": iterate.step,
        "converged": iterate.step < descent.most_steps,
        "space": space.name,
        "kernel": settings.kernel,
        "widths": list(similarity.widths),
        "chunk": objective.chunk,
        "pool_reused": pool.reused,
    }
    return Match(Latents(codes, settings.style.label), report)


class _Objective:
    """The discrepancies [P] of points [P, n, ...], and their gradient."""

    def __init__(
        self,
        networks: Networks,
        space: Space,
        discrepancy: Discrepancy,
        start: Tensor,
        settings: MatchSettings,
        observe: Observer,
    ) -> None:
        self.networks, self.space, self.discrepancy = networks, space, discrepancy
        self.observe, self.progress = observe, Progress("Matching", 0, settings.descent.most_steps)
        self.chunk = total = math.prod(start.shape[:2])
        if total > 1:
            self.chunk = min(total, chunk_size(self._features, start[0, 0], settings.memory))

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        # Weightings do not interact, so only one that is larger than a chunk needs two passes.
        together = max(1, self.chunk // points.shape[1])
        results = [
            self._solve(points, slice(first, first + together))
            for first in range(0, len(points), together)
        ]
        losses, gradients = zip(*results, strict=True)
        return torch.cat(losses), torch.cat(gradients).view_as(points)

    @torch.no_grad()
    def shared(self, points: Tensor) -> Tensor:
        """Each weighting's pick from all the points, which frees it from a poor local minimum."""
        everyone = points.flatten(0, 1)
        features = torch.cat([self._features(part) for part in everyone.split(self.chunk)])
        return everyone[self.discrepancy.herded(features, points.shape[1])]

    def _solve(self, points: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        def loss(features: Tensor) -> Tensor:
            return self.discrepancy(features.unflatten(0, (-1, points.shape[1])), rows)

        return loss_and_gradient(loss, self._features, points[rows].flatten(0, 1), self.chunk)

    def _features(self, points: Tensor) -> Tensor:
        self.observe(self.progress)  # a cancel need not wait for the end of a long step
        pictures = self.networks.gan(self.space.codes(points), self.space.style.label)
        return torch.cat([extractor(pictures) for extractor in self.networks.extractors], 1).cpu()


@torch.no_grad()
def _input_features(
    networks: Networks, pictures: Sequence[Tensor], observe: Observer
) -> list[Tensor]:
    """[m, F] for each extractor. It sees the inputs no sharper than the GAN can draw."""
    side, batches = min(networks.gan.resolution), []
    at_once = networks.gan.batch_size
    for start in range(0, len(pictures), at_once):
        observe(Progress("Reading the pictures", start, len(pictures)))
        batch = squares(pictures[start : start + at_once], side).to(networks.device)
        batches.append([extractor(batch).float().cpu() for extractor in networks.extractors])
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]


@torch.no_grad()
def _preview(space: Space, points: Tensor) -> Tensor:
    points = points.flatten(0, 1)
    shown = points[torch.linspace(0, len(points) - 1, min(len(points), PREVIEWED)).long()]
    side = min(*space.gan.resolution, 2 * THUMBNAIL_SIZE)
    parts = shown.split(space.gan.batch_size)
    return torch.cat([square(space.gan(space.codes(p), space.style.label), side) for p in parts])
