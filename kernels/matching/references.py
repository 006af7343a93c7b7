"""The pictures that guidance steers towards, as small latents."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

from torch import Tensor

from ..pictures import resized
from ..progress import Observer, Progress, unobserved
from ..rough_decoder import RoughDecoder

PIXELS, CELLS = 512, 32  # the most on the shorter side of a picture, and of its latent
DECODER_PICTURES = 16
PATCH, REACH = 8, 1  # the decoder's pixels a side for each cell, and the cells around that it reads
RIDGE = 0.3  # less would read much into faint channels
TINTS = ((1, 0.3, 0.3), (0.3, 1, 0.3), (0.3, 0.3, 1))

Encode = Callable[[Tensor], Tensor]  # a picture to its latent [C, h, w], on the sampler's scale


@dataclass(frozen=True, eq=False)
class References:
    """On the CPU."""

    latents: Sequence[Tensor]  # [C, h, w] each
    weights: Tensor  # [m], all above 0
    decoder: RoughDecoder | None = None  # for an extractor

    @classmethod
    def encoded(
        cls,
        pictures: Sequence[Tensor],
        weights: Tensor,
        encode: Encode,
        with_decoder: bool,
        observe: Observer = unobserved,
    ) -> "References":
        pictures = [each for each, weight in zip(pictures, weights, strict=True) if weight]

        def latent_of(picture: Tensor) -> Tensor:
            return _shrunk(encode(_shrunk(picture, PIXELS)), CELLS)

        latents, decoder = [], None
        for done, picture in enumerate(pictures):
            observe(Progress("Encoding the pictures", done, len(pictures)))
            latents.append(latent_of(picture))
        if with_decoder:
            some = slice(None, None, math.ceil(len(pictures) / DECODER_PICTURES))
            shown = [_shrunk(picture, PIXELS).cpu() for picture in pictures[some]]
            copies = _tinted(shown)
            known = [*latents[some], *map(latent_of, copies)]
            decoder = RoughDecoder.fitted(known, shown + copies, PATCH, REACH, RIDGE)
        observe(Progress("Encoding the pictures", len(pictures), len(pictures)))
        return cls(latents, weights[weights > 0], decoder)


def _tinted(pictures: Sequence[Tensor]) -> list[Tensor]:
    """Copies to fit on beside the user's pictures, which may lack colours that a sample has."""
    return [
        each * each.new_tensor(tint)[:, None, None] for tint, each in zip(TINTS, cycle(pictures))
    ]


def _shrunk(picture: Tensor, side: int) -> Tensor:
    """[C, H, W] with at most that shorter side."""
    scale = min(1, side / min(picture.shape[1:]))
    return resized(picture.float(), *(round(scale * length) for length in picture.shape[1:]))
