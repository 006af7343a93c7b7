"""The things that stand in a picture, and the concept that each one shows.

A concept was learned from pictures that it fills. A model may not know it where it is small and off
centre, so each thing is cut out and classified alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from ...diffusion.backend import Backend, Prompt
from ...diffusion.buckets import Latent, encode
from ...diffusion.denoiser import Denoiser
from ...features import Extractor, Loadable, checked
from ...grouping.regions import SIZE, cut_out, find_regions
from ...pictures import resized
from ...progress import Observer, Progress
from ..weights import Query, solve


@dataclass(frozen=True, eq=False)
class Things:
    masks: Tensor  # bool [R, SIZE, SIZE]
    latents: Sequence[Latent]  # of each one's cut-out

    @classmethod
    def of(cls, backend: Backend, picture: Tensor, masks: Tensor) -> "Things":
        pixels = picture.float().cpu()
        cuts = (cut_out(pixels, mask, backend.resolution) for mask in masks)
        return cls(masks, [latent for cut in cuts for latent in encode(backend, [cut])])


def find_things(
    features: Loadable[Extractor], pictures: Sequence[Tensor], observe: Observer
) -> list[Tensor]:
    """Masks, bool [R, SIZE, SIZE], for each picture. None depends on the other pictures."""
    found: list[Tensor] = []
    with features.loaded() as extractor, torch.no_grad():
        for picture in pictures:
            observe(Progress("Looking at the pictures", len(found), len(pictures)))
            whole = resized(picture.float(), extractor.size, extractor.size)[None]
            patches = checked(extractor.patches(whole.to(features.device)), extractor)
            (regions,) = find_regions(patches, resized(whole.cpu(), SIZE, SIZE))
            found.append(alone_and_joined(regions))
    return found


def alone_and_joined(regions: Tensor) -> Tensor:
    """Each numbered region, and each set of them that touch, as they may be one thing or two."""
    joined = torch.from_numpy(scipy.ndimage.label((regions > 0).numpy())[0])
    masks = [each == torch.arange(int(each.max()))[:, None, None] + 1 for each in (regions, joined)]
    several = [len(regions[mask].unique()) > 1 for mask in masks[1]]
    return torch.cat([masks[0], masks[1][torch.tensor(several, dtype=torch.bool)]])


def classify_things(
    backend: Backend,
    prompts: Sequence[Prompt],
    things: Things,
    draws: int,
    seed: int,
    between_batches: Callable[[], None],
) -> Tensor:
    """Maps [K, SIZE, SIZE] of 0 and 1 for K rivals' prompts, by the classifier's verdicts."""
    count = len(prompts)
    queries = [Query([latent], [range(count)], baseline=count) for latent in things.latents]
    solutions = solve(
        Denoiser(backend), [*prompts, [""]], queries, draws, seed, between_batches=between_batches
    )
    labels = torch.tensor([each.leaders[0] for each in solutions])
    unexplained = torch.tensor([each.unexplained for each in solutions])
    return paint_labels(things.masks, labels, unexplained, count)


def paint_labels(masks: Tensor, labels: Tensor, unexplained: Tensor, count: int) -> Tensor:
    """Maps [count, h, w] from each thing's mask, its concept and the empty prompt's weight in it.

    A place goes by the smallest thing over it that a concept explains. Things that none explains
    are left out, but for the best of a concept that has no other.
    """
    doubts, areas = unexplained.where(unexplained > 0.5, 0), masks.sum((1, 2))
    deciding = torch.full(masks.shape[1:], -1)
    for thing in sorted(range(len(masks)), key=lambda n: (doubts[n], areas[n]), reverse=True):
        deciding[masks[thing]] = thing
    won = (labels[deciding] == torch.arange(count)[:, None, None]) & (deciding >= 0)
    least = doubts[deciding].where(won, torch.inf).amin((1, 2), keepdim=True)
    return (won & (doubts[deciding] <= least)).float()
