"""What the maths needs of a feature extractor."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import torch
from torch import Tensor

from .concepts.concept import Role
from .errors import UserError
from .hashing import digest, sampled
from .pictures import square, squares
from .progress import Observer, Progress, unobserved

Network = TypeVar("Network", bound=torch.nn.Module, covariant=True)
Colours = Sequence[float]  # one number each for red, green and blue


class Extractor(torch.nn.Module):
    """Maps pictures [B, 3, H, W] in [0, 1] to features [B, F], differentiably.

    It does its own resizing and normalising, and sees `size` pixels a side.
    """

    name: str
    size: int
    mean: Colours = (0.0, 0.0, 0.0)
    std: Colours = (1.0, 1.0, 1.0)
    learned = True  # its features say what is shown, by their direction alone

    def fingerprint(self) -> str:
        """Differs between extractors that would see differently."""
        options = [getattr(self, name, None) for name in ("size", "mean", "std", "layers", "grid")]
        return digest(self.name, options, *map(sampled, self.parameters()))

    def prepared(self, pictures: Tensor) -> Tensor:
        """The central square at the network's size and on its scale."""
        mean, std = torch.tensor([self.mean, self.std], device=pictures.device)[:, :, None, None]
        return (square(pictures, self.size) - mean) / std

    def patches(self, pictures: Tensor, depth: float = 1.0) -> Tensor:
        """What each place in the central square shows, [B, C, h, w], that far into the network."""
        return square(pictures, self.size)


class TextReader(Extractor):
    """An extractor that places texts among the pictures, as CLIP does."""

    threshold: float | None = None  # the paper's least similarity, if these are its weights

    def encode_texts(self, texts: Sequence[str], observe: Observer = unobserved) -> Tensor:
        """Unit vectors [T, F] on the CPU."""
        raise NotImplementedError

    def vocabulary(self, role: Role) -> Sequence[str]:
        """Words that could name a concept of that role."""
        raise NotImplementedError


class Classifier(Extractor):
    """An extractor with a fixed list of classes."""

    classes: int
    threshold: float | None = None  # the paper's least logit, if these are its weights

    def logits_and_features(self, pictures: Tensor) -> Tensor:
        """[B, classes + F], from one pass."""
        raise NotImplementedError

    def class_index(self, name: str) -> int:
        raise NotImplementedError


class Loadable(Protocol[Network]):
    """A network that is on the compute device only while it is in use."""

    @property
    def network(self) -> Network: ...

    @property
    def device(self) -> torch.device: ...

    def loaded(self) -> AbstractContextManager[Network]:
        """The network on `device`, frozen, and ready to pass gradients to its input."""


def as_map(tokens: Tensor) -> Tensor:
    """A transformer's [B, T, C] as [B, C, h, w], less the class and register tokens in front."""
    side = math.isqrt(tokens.shape[1])
    return tokens[:, -side * side :].mT.unflatten(2, (side, side))


def map_at(maps: Sequence[Tensor], depth: float) -> Tensor:
    """Of a network's maps in order, the one that lies that far into it."""
    return maps[max(1, math.ceil(depth * len(maps))) - 1]


def checked(output: Tensor, extractor: Extractor) -> Tensor:
    """An extractor's output on the CPU."""
    if not output.isfinite().all():
        raise UserError(f"{extractor.name} gave NaN. A picture or its weights are damaged.")
    return output.float().cpu()


def extract(
    features: Loadable[Extractor],
    pictures: Sequence[Tensor],
    chunk: int = 16,
    observe: Observer = unobserved,
    method: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Features [N, F] on the CPU, of pictures of any sizes. `method` stands in for `forward`."""
    rows = []
    with features.loaded() as extractor, torch.no_grad():
        for start in range(0, len(pictures), chunk):
            observe(Progress("Looking at the pictures", start, len(pictures)))
            batch = squares(pictures[start : start + chunk], extractor.size).to(features.device)
            rows.append(checked((method or extractor)(batch), extractor))
        observe(Progress("Looking at the pictures", len(pictures), len(pictures)))
    return torch.cat(rows)
