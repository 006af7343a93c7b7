"""What the maths needs of a GAN, and the latents that one draws from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from ..errors import UserError
from ..limits import Limit
from ..pictures import as_rgb
from ..progress import Observer, Progress, unobserved

Architecture = Literal["DCGAN", "Mescheder ResNet", "StyleGAN2", "StyleGAN3"]
Distribution = Literal["normal", "uniform"]

PIXELS_AT_ONCE = 2**19  # of output, in a pass without gradients
PICTURES_AT_ONCE = 32
DRAWN = Limit(2**30, "pixels", "Draw fewer pictures at a time.")  # 12 GiB of output


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A generator's weights under its architecture's keys, and what their shapes do not tell."""

    architecture: Architecture
    tensors: Mapping[str, Tensor]
    options: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Style:
    """The part of a generator's range to draw from."""

    label: int = 0
    truncation: float = 0.7  # StyleGAN only: 0 is the average picture and 1 the full variety


@dataclass(frozen=True, eq=False)
class Latents:
    """All that a generator needs to draw the same n pictures again. It lives on the CPU."""

    codes: Tensor  # z [n, Z], or for StyleGAN the truncated W+ [n, layers, W]
    label: int = 0


class Generator(torch.nn.Module):
    """Draws pictures in two differentiable stages: z to codes, and codes to pictures."""

    z_size: int
    code_shape: tuple[int, ...]
    resolution: tuple[int, int]
    classes: int = 1
    likely_classes: int = 0  # where it was loaded without any, but seems to have them
    distribution: Distribution = "normal"

    def codes(self, z: Tensor, style: Style) -> Tensor:
        return z

    def synthesise(self, codes: Tensor, label: int) -> Tensor:
        """Grey, RGB or RGBA [B, C, H, W], nominally in [-1, 1]."""
        raise NotImplementedError

    def forward(self, codes: Tensor, label: int = 0) -> Tensor:
        """Pictures [B, 3, H, W] in [0, 1]."""
        return as_rgb((self.synthesise(codes, label) / 2 + 0.5).clamp(0, 1))

    @property
    def batch_size(self) -> int:
        """How many pictures to draw at once when no gradient is kept."""
        return max(1, min(PICTURES_AT_ONCE, PIXELS_AT_ONCE // math.prod(self.resolution)))

    def sample(self, count: int, random: torch.Generator) -> Tensor:
        """z [count, Z] from the prior, on the CPU. A larger count begins with the same rows."""
        z = torch.empty(count, self.z_size)
        for row in z:
            if self.distribution == "uniform":
                row.uniform_(-1, 1, generator=random)
            else:
                row.normal_(generator=random)
        return z

    def check_takes(self, latents: Latents) -> None:
        if (shape := latents.codes.shape[1:]) != self.code_shape:
            raise UserError(
                f"These latents have the shape {list(shape)}, but this GAN takes "
                f"{list(self.code_shape)}. Load the GAN that they were made with, with the same "
                "`classes`."
            )

    def check_can_draw(self, count: int, label: int) -> None:
        DRAWN.check(count * math.prod(self.resolution), f"A batch of {count:,} pictures")
        if not 0 <= label < self.classes:
            known = f"classes 0 to {self.classes - 1}" if self.classes > 1 else "only class 0"
            raise UserError(f"There is no class {label}: this GAN has {known}.")


class StyleGenerator(Generator):
    """A generator whose codes are one vector of the space W for each layer."""

    average: Tensor  # [W]

    def to_w(self, z: Tensor, label: int) -> Tensor:
        """[B, Z] to [B, W], by a network that ends in a leaky ReLU of slope 0.2."""
        raise NotImplementedError

    def truncated(self, w: Tensor, truncation: float) -> Tensor:
        """Codes from w [B, 1 or layers, W], drawn towards the average."""
        return self.average.lerp(w, truncation).expand(-1, *self.code_shape)

    def codes(self, z: Tensor, style: Style) -> Tensor:
        return self.truncated(self.to_w(z, style.label)[:, None], style.truncation)


@torch.no_grad()
def random_latents(
    gan: Generator, count: int, style: Style, random: torch.Generator, device: torch.device
) -> Latents:
    gan.check_can_draw(count, style.label)
    codes = gan.codes(gan.sample(count, random).to(device), style)
    return Latents(codes.cpu().contiguous(), style.label)


@torch.no_grad()
def render(
    gan: Generator, latents: Latents, device: torch.device, observe: Observer = unobserved
) -> Tensor:
    """Pictures [n, 3, H, W] on the CPU."""
    gan.check_takes(latents)
    count = len(latents.codes)
    gan.check_can_draw(count, latents.label)
    pictures = torch.empty(count, *gan.resolution, 3).movedim(-1, 1)
    for start in range(0, count, gan.batch_size):
        observe(Progress("Drawing", start, count))
        part = slice(start, start + gan.batch_size)
        pictures[part] = gan(latents.codes[part].to(device, torch.float32), latents.label)
    observe(Progress("Drawing", count, count))
    return pictures
