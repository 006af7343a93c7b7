"""DCGAN (Radford et al., 2016), laid out as in PyTorch's example: one sequence called `main`."""

from itertools import zip_longest

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...kernels.errors import UserError
from ...kernels.matching.generator import Generator
from .class_inputs import likely_classes
from .layers import Conv, Dense
from .weights import Weights

BATCH_NORM_EPSILON = 1e-5


class Doubling(Conv):
    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose2d(x, self.weight, self.bias, stride=2, padding=1)


class DCGAN(Generator):
    """Convolutions, with their batch norms folded in. The last `classes` inputs are one-hot."""

    def __init__(self, weights: Weights, classes: int = 0) -> None:
        super().__init__()
        main = weights / "main"
        first, *others = [
            int(name) for name in main.children(r"(\d+)") if "running_mean" not in main / name
        ]
        weight = (main / first).take("weight").transpose(0, 1)
        channels, inputs, height, width = weight.shape
        if classes >= inputs:
            raise UserError(f"its {inputs} inputs are too few for {classes} classes and a latent")
        self.z_size, self.classes = inputs - classes, max(1, classes)
        self.code_shape, self.one_hot = (self.z_size,), classes
        bias, norm = _bias(main / first, channels), _BatchNorm(main / (first + 1))
        if not classes:
            self.likely_classes = likely_classes(weight, norm.variance + (norm.mean - bias) ** 2)
        weight, bias = norm.folded(weight, bias)
        # On a 1 x 1 input, a transposed convolution is a matrix product.
        self.main = nn.Sequential(
            Dense(weight.movedim(1, -1).flatten(0, 2), bias.repeat_interleave(height * width)),
            nn.Unflatten(1, (channels, height, width)),
        )
        for index, following in zip_longest(others, others[1:]):
            weight = _outputs_first((main / index).take("weight"), channels, last=not following)
            channels = len(weight)
            bias = _bias(main / index, channels)
            if following and following > index + 2:  # more than a ReLU lies between
                weight, bias = _BatchNorm(main / (index + 1)).folded(weight, bias)
            doubles = weight.shape[-1] == 4
            layer = Doubling(weight.transpose(0, 1), bias) if doubles else Conv(weight, bias)
            self.main.extend([nn.ReLU(), layer])

    def synthesise(self, codes: Tensor, label: int) -> Tensor:
        classes = torch.arange(self.one_hot, device=codes.device).expand(len(codes), -1)
        return self.main(torch.cat([codes, (classes == label).to(codes.dtype)], dim=1)).tanh()


class _BatchNorm:
    def __init__(self, weights: Weights) -> None:
        weights.get("num_batches_tracked", torch.zeros(()))
        self.gain, self.shift = weights.take("weight"), weights.take("bias")
        self.mean, self.variance = weights.take("running_mean"), weights.take("running_var")

    def folded(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Into the weight [out, in, k, k] and the bias of the convolution before it."""
        scale = self.gain * (self.variance + BATCH_NORM_EPSILON).rsqrt()
        return weight * scale[:, None, None, None], (bias - self.mean) * scale + self.shift


def _bias(layer: Weights, channels: int) -> Tensor:
    return layer.get("bias", torch.zeros(channels))


def _outputs_first(weight: Tensor, inputs: int, last: bool) -> Tensor:
    """[out, in, k, k]. A transposed convolution has its inputs first, and no file has strides."""
    side = weight.shape[-1]
    transposed = side == 4 or weight.shape[1] != inputs
    if side not in (1, 3, 4) or (side == 3 and transposed and not last):
        raise UserError(f"the stride of its {side} x {side} convolution is not known")
    if not transposed:
        return weight
    # At a stride of 1, it is a plain convolution with the kernel turned round.
    return weight.transpose(0, 1) if side == 4 else weight.transpose(0, 1).flip(2, 3)
