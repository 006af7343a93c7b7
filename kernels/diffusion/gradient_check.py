"""Test a network's backward pass against finite differences of its forward pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import fmean, median
from typing import Any

import torch
from torch import Tensor, nn

Inputs = Mapping[str, Tensor]

FIRST_STEP = 0.04  # of the inputs' size
LEAST_CHANGE = 0.004  # of the output's size, in one step; TF32 rounds as coarsely as fp16
HARMLESS = 0.05  # a mismatch that no optimiser would notice
SUSPICIOUS, CERTAIN = 2, 3  # times the noise, in one direction and in the median of several
DIRECTIONS = 4  # that a suspicious one is judged among
SCALES = [16.0**-n for n in range(4)]  # of the output's gradient, tried in turn after an overflow


class WrongGradient(Exception):
    """The forward pass works, and the backward pass is not its derivative."""


@dataclass(frozen=True)
class Agreement:
    """Both are shares of the finite difference."""

    mismatch: float
    noise: float  # rounding and curvature, as measured

    def exceeds(self, times: float) -> bool:
        return abs(self.mismatch) > HARMLESS + times * self.noise


@dataclass
class GradientCheck:
    """Of `function`, which runs `network` and gives the same output for the same inputs."""

    function: Callable[[Inputs], Tensor]
    network: nn.Module
    inputs: Inputs
    precision: torch.dtype
    generator: torch.Generator
    forward: int = 0  # passes so far
    backward: int = 0

    def run(self) -> Agreement:
        """Raises `WrongGradient`, or `FloatingPointError` if the forward pass is not finite."""
        first = self._along_a_direction()
        if not first.exceeds(SUSPICIOUS):
            return first
        every = [first, *(self._along_a_direction() for _ in range(DIRECTIONS - 1))]
        noise = fmean(each.noise**2 for each in every) ** 0.5
        pooled = Agreement(median(each.mismatch for each in every), noise)
        if pooled.exceeds(CERTAIN):
            raise WrongGradient(
                f"it is {1 + pooled.mismatch:.2f} times what finite differences give, "
                f"and rounding explains only {noise:.1%}"
            )
        return pooled

    def _along_a_direction(self) -> Agreement:
        """Compare `u' J d` both ways, with `u` about `J d`, where the most signal is.

        `u` comes from points of its own, or its rounding would correlate with the slope's.
        """
        centre, steep = self._gradient(self._random_like)
        step = self._step(centre, steep)
        outputs = {t: self._output(step, t) - centre for t in (-3, -2, -1, 1, 2, 3)}
        weights = outputs[3] - outputs[-3]
        weights /= _rms(weights) or 1
        reached: dict[str, Tensor] = {}
        with _hooked(self.network, partial(_note_gradient, reached)):
            _, gradient = self._gradient(lambda _: weights)
        analytic = sum(float((gradient[key] * step[key]).sum()) for key in step)

        # Central differences: of odd order for the slope, and of high order for the noise.
        odd = {t: (outputs[t] - outputs[-t]) / (2 * t) for t in (1, 2)}
        even = {t: outputs[t] + outputs[-t] for t in (1, 2, 3)}
        fourth = (even[2] - 4 * even[1]) / 70**0.5
        sixth = (even[3] - 6 * even[2] + 15 * even[1]) / 924**0.5
        self._refuse_cut([n for n in self._fed if not reached.get(n)], centre, _rms(sixth))
        numeric = float(weights @ (4 * odd[1] - odd[2])) / 3
        noise = _rms(torch.stack([odd[1] - odd[2], fourth, sixth]) @ weights)
        if not numeric:
            return Agreement(0, torch.inf)
        return Agreement(analytic / numeric - 1, noise / abs(numeric))

    @cached_property
    def _fed(self) -> list[str]:
        """The layers that the inputs reach, traced by NaN: some kernels never repeat to the bit."""
        sums: dict[str, Any] = defaultdict(int)
        with torch.no_grad(), _hooked(self.network, partial(_add_sum, sums)):
            self.forward += 1
            self.function({key: value * torch.nan for key, value in self.inputs.items()})
        return [name for name, total in sums.items() if total.isnan()]

    def _step(self, centre: Tensor, steep: Inputs) -> Inputs:
        """A random step, just long enough to move the output clear of its rounding.

        A trained network ignores most directions. So the largest input also moves along `steep`,
        the gradient of a random sum of the outputs. A small one that did so could drown it out.
        """
        directions = {key: self._random_like(value) for key, value in self.inputs.items()}
        largest = max(steep, key=lambda key: steep[key].numel())
        directions[largest] += steep[largest] / (_rms(steep[largest]) or 1)
        step = {key: FIRST_STEP * _rms(self.inputs[key]) * d for key, d in directions.items()}
        wanted = max(2 * torch.finfo(self.precision).eps, LEAST_CHANGE) * _rms(centre)
        change = max(_rms(self._output(step, 1) - centre), wanted / 2)
        return {key: each * wanted / change for key, each in step.items()}

    def _refuse_cut(self, layers: list[str], centre: Tensor, noise: float) -> None:
        """Layers without a gradient are at fault only if the output depends on them."""
        if not layers:
            return
        with _hooked(self.network, lambda name, y: torch.zeros_like(y) if name in layers else None):
            change = _rms(self._output() - centre)
        if change > CERTAIN * noise:
            raise WrongGradient(
                f"none reaches {len(layers)} layers that the result depends on, from {layers[0]} "
                f"to {layers[-1]}"
            )

    @torch.no_grad()
    def _output(self, step: Inputs | None = None, times: float = 0) -> Tensor:
        self.forward += 1
        moved = {k: v + (times * step[k]).to(v) if step else v for k, v in self.inputs.items()}
        output = self.function(moved).flatten().cpu().double()
        if not output.isfinite().all():
            raise FloatingPointError
        return output

    @torch.enable_grad()
    def _gradient(self, weights_for: Callable[[Tensor], Tensor]) -> tuple[Tensor, Inputs]:
        """The output, and the gradient of a weighted sum of it."""
        leaves = {key: value.detach().requires_grad_() for key, value in self.inputs.items()}
        for scale in SCALES:
            self.forward, self.backward = self.forward + 1, self.backward + 1
            output = self.function(leaves).flatten()
            values = output.detach().cpu().double()
            if not values.isfinite().all():
                raise FloatingPointError
            if not output.requires_grad:
                raise WrongGradient("none reaches the prompt")
            weights = (scale * weights_for(values)).to(output.dtype).to(output.device)
            found = torch.autograd.grad(
                output, list(leaves.values()), weights, materialize_grads=True
            )
            gradient = {k: g.cpu().double() / scale for k, g in zip(leaves, found, strict=True)}
            if all(each.isfinite().all() for each in gradient.values()):
                return values, gradient
        raise WrongGradient("it is NaN or infinite, where the forward pass is not")

    def _random_like(self, tensor: Tensor) -> Tensor:
        return torch.randn(tensor.shape, generator=self.generator, dtype=torch.float64)


@contextmanager
def _hooked(network: nn.Module, hook: Callable[[str, Tensor], Tensor | None]) -> Iterator[None]:
    """`hook` sees the output of every layer that has weights, and may replace it."""

    def call(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> Tensor | None:
        return hook(name, output) if isinstance(output, Tensor) else None

    with ExitStack() as hooks:
        for name, layer in network.named_modules():
            if hasattr(layer, "weight"):
                hooks.enter_context(layer.register_forward_hook(partial(call, name)))
        yield


def _add_sum(sums: dict[str, Any], name: str, output: Tensor) -> None:
    sums[name] += output.sum(dtype=torch.float32)


def _note_gradient(reached: dict[str, Tensor], name: str, output: Tensor) -> Tensor:
    """On a copy, as a view loses its hooks when something changes it in place."""

    def note(gradient: Tensor | None) -> None:
        if gradient is not None:
            reached[name] = gradient.any() | reached.get(name, False)

    if output.requires_grad:
        (output := output.clone()).register_hook(note)
    return output


def _rms(tensor: Tensor) -> float:
    return float(tensor.square().mean().sqrt())
