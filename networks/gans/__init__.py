"""GAN generators in plain torch, one for each architecture. Sizes come from the weights."""

from collections.abc import Callable

import torch

from ...kernels.errors import UserError
from ...kernels.matching.generator import Architecture, Blueprint, Distribution, Generator, Style
from .dcgan import DCGAN
from .mescheder import ResNetGenerator
from .stylegan2 import StyleGAN2
from .stylegan3 import StyleGAN3
from .weights import Weights, check_side

GENERATORS: dict[Architecture, Callable[..., Generator]] = {
    "DCGAN": DCGAN,
    "Mescheder ResNet": ResNetGenerator,
    "StyleGAN2": StyleGAN2,
    "StyleGAN3": StyleGAN3,
}


def build_generator(
    blueprint: Blueprint, distribution: Distribution = "normal", classes: int = 0
) -> Generator:
    """A generator that uses every one of the weights, or an error that says why there is none.

    `classes` is for a DCGAN. The files of the others say how many they have.
    """
    told = {"classes": classes} if blueprint.architecture == "DCGAN" else {}
    try:
        weights = Weights.checked(blueprint.tensors)
        gan = GENERATORS[blueprint.architecture](weights, **blueprint.options, **told)
        if classes not in (0, gan.classes):
            raise UserError(f"it has {gan.classes} class(es), not {classes}. Set `classes` to 0")
        weights.check_all_taken()
        # A batch of no pictures tries every shape, and costs nothing.
        _, _, height, width = gan(gan.codes(torch.empty(0, gan.z_size), Style())).shape
        check_side(max(height, width))
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        cause = error if isinstance(error, UserError) else f"its shapes do not fit ({error})"
        raise UserError(f"it resembles a {blueprint.architecture}, but {cause}") from error
    gan.resolution, gan.distribution = (height, width), distribution
    return gan.eval()
