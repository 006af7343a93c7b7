"""How often the gradient check refuses a sound model, and how often it catches a spoiled one."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import product
from statistics import fmean, median
from typing import Any

from torch import Tensor

from ..backends.checking import agreement_of
from ..backends.comfy.diffusion import ComfyBackend
from ..backends.diffusers.diffusion import DiffusersBackend
from ..backends.stable_diffusion import StableDiffusion
from ..demo.families import random_checkpoint
from ..demo.model import load_checkpoint
from ..demo.to_diffusers import to_diffusers
from ..kernels.diffusion.backend import CheckedGradient
from ..kernels.diffusion.denoiser import cost
from ..kernels.diffusion.gradient_check import WrongGradient
from ._precision import DTYPES, usable

MODELS = ("demo", "SD1", "SD2", "SDXL")
FAULTS: dict[str, Callable[[Tensor], Tensor]] = {
    "half detached": Tensor.detach,
    "half reversed": lambda y: y.detach() - (y - y.detach()),
}


def backends(model: Any, precision: str, options: argparse.Namespace) -> Iterator[StableDiffusion]:
    if model == "demo":
        yield ComfyBackend(*load_checkpoint(DTYPES[precision]))
        return
    built = random_checkpoint(
        model, size=options.size, v_prediction=model == "SD2", dtype=DTYPES[precision]
    )
    yield (host := ComfyBackend(*built, options.resolution))
    if options.size == "tiny":
        yield DiffusersBackend(to_diffusers(built), host.device, options.resolution)


def passed(
    backend: StableDiffusion, seeds: int, fault: Callable[[Tensor], Tensor] | None = None
) -> list[CheckedGradient]:
    """The checks that raise no alarm, with the fault on every other cross-attention."""
    layers = [each for name, each in backend.denoiser.named_modules() if name.endswith("attn2")]
    checks = []
    with ExitStack() as hooks:
        if fault is not None:
            for layer in layers[::2]:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, y: fault(y)))
        for seed in range(seeds):
            with suppress(WrongGradient):
                checks.append(agreement_of(backend, backend.latent_shape[-1], seed))
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--precisions", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--size", choices=["tiny", "real"], default="tiny")
    parser.add_argument("--resolution", type=int, default=64)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--faulty-seeds", type=int, default=1)
    options = parser.parse_args()
    for model, precision in product(options.models, options.precisions):
        for backend in backends(model, precision, options):
            with backend.loaded(gradients=True), usable(DTYPES[precision]):
                sound, tried = passed(backend, options.seeds), options.faulty_seeds
                missed = {name: len(passed(backend, tried, each)) for name, each in FAULTS.items()}
            costs = [cost(asdict(each)) for each in sound]
            print(
                f"{model}, {precision}, {type(backend).__name__}: "
                f"{options.seeds - len(sound)} false alarms in {options.seeds}, "
                f"median noise {median(each.noise for each in sound):.2%} "
                f"and mismatch {median(each.mismatch for each in sound):.2%}, "
                f"{fmean(costs):.0f} passes and at most {max(costs)}; missed in {tried}: {missed}",
                flush=True,
            )
