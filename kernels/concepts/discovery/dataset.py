"""What is trained on: whole pictures, or a square cut around each part of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ...diffusion.backend import Backend
from ...pictures import square, squares
from ...progress import Observer, Progress

CHUNK = 4  # pictures between two reports of progress
MARGIN = 1.15  # a cut-out's side, over its part's
LEAST_SIDE = 0.3  # of the picture's. A smaller cut-out would teach the concept to be blurred.
LEAST_AREA = 0.25  # of a part's usual area. Less than that is a scrap, or a stray patch.
BACKDROP = 0.25  # its weight in the loss. At 0, any larger thing would do for a small one.
RAREST = 0.02  # how often the oddest example is drawn, against a typical one


@dataclass(frozen=True)
class Examples:
    latents: Tensor  # [E, flips, C, H, W]
    colours: Tensor  # [E, 3, H, W]: the pictures at the latents' size, for rough previews
    masks: Tensor | None = None  # [E, flips, 1, H, W]: how much the loss counts, with a mean of 1
    typicality: Tensor | None = None  # [E, K]: how often each is drawn, if not all equally

    def drawn(self, rows: Tensor, count: int, held: Tensor, generator: torch.Generator) -> Tensor:
        """Some of the rows at random. `held` is bool [E, K]: the concepts that each one trains."""
        rows = rows[torch.randperm(len(rows), generator=generator)]
        if self.typicality is None:
            return rows[torch.arange(count) % len(rows)]
        chances = self.typicality[rows].where(held[rows], 1).amin(1).clamp(min=RAREST)
        marks = (torch.arange(count) + torch.rand((), generator=generator)) / count
        return rows[torch.searchsorted(chances.cumsum(0)[:-1], marks * chances.sum())]


def whole_pictures(
    backend: Backend, pictures: Sequence[Tensor], flips: bool, observe: Observer
) -> Examples:
    latents, colours = [], []
    for done in range(0, len(pictures), CHUNK):
        observe(Progress("Encoding the pictures", done, len(pictures)))
        batch = squares(pictures[done : done + CHUNK], backend.resolution)
        # A mirrored latent is not the latent of the mirrored picture.
        latents.append(torch.stack([backend.encode_pictures(v) for v in _views(batch, flips)], 1))
        colours.append(F.adaptive_avg_pool2d(batch.cpu(), latents[-1].shape[-1]))
    return Examples(torch.cat(latents), torch.cat(colours))


def sightings(masks: Tensor) -> Tensor:
    """The picture and the part [E, 2] wherever masks [N, K, h, w] show enough to learn from."""
    areas = masks.sum((2, 3), dtype=torch.float32)
    usual = areas.where(areas > 0, torch.nan).nanmedian(0).values
    return (areas >= LEAST_AREA * usual).nonzero()


def cut_outs(
    backend: Backend, pictures: Sequence[Tensor], masks: Tensor, flips: bool, observe: Observer
) -> Examples:
    """One example for each of `sightings`.

    A concept that was trained in place would draw the whole scene, so the part is made to fill
    the frame. Its backdrop counts for little, and other parts for nothing.
    """
    cuts, weights = [], []
    for n, k in sightings(masks).tolist():
        frame = Frame.around(masks[n, k])
        cuts.append(frame.picture(pictures[n]))
        weights.append(frame(torch.stack([frame.piece, masks[n].any(0).bool()]).float()))
    examples = whole_pictures(backend, cuts, flips, observe)
    small = torch.stack(
        [F.adaptive_max_pool2d(each, examples.latents.shape[-1]) for each in weights]
    )
    own, taken = small.chunk(2, dim=1)
    outlined = F.max_pool2d(own, 3, stride=1, padding=1)  # the edge says most about the shape
    counted = outlined.maximum(BACKDROP * (1 - taken))
    even = counted / counted.mean((1, 2, 3), keepdim=True)
    return replace(examples, masks=torch.stack(_views(even, flips), 1))


@dataclass(frozen=True)
class Frame:
    """The square around the largest piece of a mask, in shares of the mask's side."""

    piece: Tensor  # bool [h, w]
    corner: Tensor  # top and left
    side: Tensor

    @classmethod
    def around(cls, mask: Tensor) -> "Frame":
        pieces = torch.from_numpy(ndimage.label((mask > mask.max() / 2).numpy())[0])
        largest = pieces == pieces[pieces > 0].bincount().argmax()
        places, size = largest.nonzero(), torch.tensor(mask.shape)
        low, high = places.amin(0) / size, (places.amax(0) + 1) / size
        side = (MARGIN * (high - low).max()).clamp(LEAST_SIDE, 1)
        return cls(largest, ((low + high - side) / 2).clamp(0, float(1 - side)), side)

    def __call__(self, whole: Tensor) -> Tensor:
        """Cut it from [C, H, W], which covers what the mask does."""
        height, width = (self.side * torch.tensor(whole.shape[1:])).ceil().long().tolist()
        top, left = (self.corner * torch.tensor(whole.shape[1:])).long().tolist()
        return whole[:, top : top + height, left : left + width]

    def picture(self, picture: Tensor) -> Tensor:
        return self(square(picture, min(picture.shape[1:])))


def _views(batch: Tensor, flips: bool) -> list[Tensor]:
    return [batch, batch.flip(-1)] if flips else [batch]
