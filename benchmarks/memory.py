"""Peak memory of a training step at real size in fp16, on the smallest cards that should take it.

On a GPU this is the allocator's peak. Without one it is a count of the live tensors, which
leaves out the allocator's fragments and the libraries' workspaces.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import comfy.model_management
import torch

from ..backends.comfy.diffusion import ComfyBackend
from ..backends.diffusers.diffusion import DiffusersBackend
from ..backends.live_tensors import usage_of
from ..backends.memory import GIB, Plan
from ..backends.stable_diffusion import StableDiffusion
from ..backends.weights import weight_bytes
from ..demo.families import random_checkpoint, unfilled_checkpoint
from ..demo.to_diffusers import to_diffusers
from ..kernels.diffusion.backend import Family
from ._hollow import hollow
from ._steps import random_trainer

GPU = torch.cuda.is_available()
OVERHEAD = 0.9  # GiB of a card, for the driver's context and the host's reserve
RESOLUTIONS: dict[Family, int] = {"SD1": 512, "SD2": 768, "SDXL": 1024}
# The card in GiB, the method and K.
CASES: dict[Family, list[tuple[int, str, int]]] = {
    "SD1": [(4, "fast", 5), (4, "fast", 256), (4, "paper", 5)],
    "SD2": [(4, "fast", 5)],
    "SDXL": [(10, "fast", 5), (8, "fast", 5), (10, "fast", 256)],
}


def real_size(family: Family, library: str = "comfy") -> StableDiffusion:
    build = random_checkpoint if GPU else unfilled_checkpoint
    checkpoint = build(family, size="real", dtype=torch.float16)
    host = ComfyBackend(*checkpoint, RESOLUTIONS[family])
    if library == "comfy":
        return host
    return DiffusersBackend(to_diffusers(checkpoint, host.resolution), host.device)


@contextmanager
def on_card(backend: StableDiffusion, gigabytes: int) -> Iterator[None]:
    """Loaded for training, with the plan that it would make on such a card."""
    room, on_device = round((gigabytes - OVERHEAD) * GIB), backend._on_device

    @contextmanager
    def emptied(gradients: bool) -> Iterator[None]:
        with on_device(gradients), hollow(backend.denoiser, backend.text_encoder):
            yield

    backend.plan = Plan(1)
    with (
        patch.object(backend, "available_memory", lambda: room),
        patch.object(backend, "resident_bytes", partial(_weight_bytes, backend)),
        patch.object(backend, "_on_device", on_device if GPU else emptied),
        backend.loaded(gradients=True),
    ):
        yield


def peak_bytes(work: Callable[[], object]) -> int:
    """Beyond what was in use before."""
    if GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    return usage_of(work).peak


def planned_bytes(backend: StableDiffusion) -> int:
    """What the backend's plan for training allows for, with the weights."""
    return _weight_bytes(backend, backend.plan.text_on_cpu) + backend.planners[True].working_memory(
        backend.plan
    )


def step_bytes(backend: StableDiffusion, method: str, concepts: int) -> int:
    """With the weights. A step is cut short after its second micro-batch, as the rest are alike."""
    plan = backend.plan

    def work() -> None:
        trainer = random_trainer(backend, concepts, method=method)
        batch = trainer.draw(replace(trainer.recipe, batch_size=2))
        trainer.set_gradients(batch[torch.arange(len(batch))[: 2 * plan.passes]])

    return peak_bytes(work) + _weight_bytes(backend, backend.plan.text_on_cpu)


def _weight_bytes(backend: StableDiffusion, text_on_cpu: bool) -> int:
    """On the card, also where the CPU stands in for it."""
    text = [] if text_on_cpu else [backend.text_encoder]
    return weight_bytes(backend.denoiser, *text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--library", choices=["comfy", "diffusers"], default="comfy")
    options = parser.parse_args()
    for family in options.families:
        backend = real_size(family, options.library)
        print(f"{family} at {backend.resolution} px", flush=True)
        for card, method, concepts in CASES[family]:
            with on_card(backend, card):
                peak, plan = step_bytes(backend, method, concepts), backend.plan
            print(
                f"  {card} GiB card, {method}, K = {concepts}: {peak / GIB:.2f} GiB, where "
                f"{planned_bytes(backend) / GIB:.2f} was planned for {plan}",
                flush=True,
            )
        comfy.model_management.unload_all_models()
