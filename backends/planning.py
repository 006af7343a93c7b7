"""Choose a backend's memory plan from trial passes of its own model."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch

from ..kernels.diffusion.backend import Conditioning
from ..kernels.errors import UserError
from .live_tensors import Usage, usage_of
from .memory import GIB, HEADROOM, LARGEST_TENSOR, WORKSPACE, Plan, Trials, empty_cache

if TYPE_CHECKING:
    from .base import StableDiffusion

PROMPTS_AT_ONCE = 8
LEAST_RESOLUTION = 256


class Planner:
    """For passes with gradients, or without. It keeps what it has measured.

    The backend must be loaded for all but `room` and `refusal`.
    """

    def __init__(self, backend: "StableDiffusion", gradients: bool) -> None:
        self.backend, self.gradients = backend, gradients
        # Of weights that are cast as they are used, autograd would keep a second copy.
        cast = next(backend.denoiser.parameters()).dtype != backend.compute_dtype
        ways = [False] if not gradients else [True] if cast else [False, True]
        most = LARGEST_TENSOR if backend.device.type == "mps" else torch.inf
        self.trials = {
            checkpointing: Trials(
                backend.latent_shape[-1], partial(self._trial, checkpointing), most
            )
            for checkpointing in ways
        }

    def room(self, available: int, text_on_cpu: bool) -> int:
        """Bytes that are left for the passes."""
        return available - self.backend.resident_bytes(text_on_cpu) - WORKSPACE

    def fastest(self, available: int, text_on_cpu: bool) -> Plan | None:
        """With the text encoders on the CPU every step is slow, so there it also recomputes."""
        room = self.room(available, text_on_cpu) - self._text_bytes(text_on_cpu)
        for checkpointing in list(self.trials)[-1 if text_on_cpu else 0 :]:
            if passes := self.trials[checkpointing].passes(room):
                return Plan(passes, checkpointing, text_on_cpu)
        return None

    def working_memory(self, plan: Plan) -> int:
        """Bytes beyond the weights, for a plan that `fastest` gave."""
        trials = self.trials[plan.checkpointing]
        passes = HEADROOM * plan.passes * trials.measured[trials.side].peak
        return round(passes + self._text_bytes(plan.text_on_cpu)) + WORKSPACE

    def refusal(self, available: int) -> UserError:
        """It names the largest resolution that a trial has shown to fit."""
        backend, room = self.backend, self.room(available, text_on_cpu=True)
        measured = list(self.trials.values())[-1].measured
        side = max((s for s, each in measured.items() if HEADROOM * each.peak <= room), default=0)
        problem = (
            f"{backend.family} at {backend.resolution} px needs more than the "
            f"{available / GIB:.1f} GiB that is free, of which its weights take "
            f"{backend.resident_bytes(text_on_cpu=True) / GIB:.1f}."
        )
        if (resolution := side // 8 * 64) >= LEAST_RESOLUTION:
            return UserError(f"{problem} Set the resolution to {resolution}, which fits.")
        return UserError(
            f"{problem} No resolution fits: use half precision or a smaller model, "
            "or close other programs that use the device."
        )

    def _text_bytes(self, text_on_cpu: bool) -> float:
        elsewhere = text_on_cpu or self.backend.text_device != self.backend.device
        return 0 if elsewhere else HEADROOM * self._text_usage.peak

    @cached_property
    def _text_usage(self) -> Usage:
        def work() -> None:
            word = self.backend.word_vectors("a")
            vectors = {key: own.clone().requires_grad_(self.gradients) for key, own in word.items()}
            encoded = self.backend.encode_prompts([[vectors]] * PROMPTS_AT_ONCE)
            if self.gradients:
                torch.stack([value.sum() for value in encoded.values()]).sum().backward()

        return usage_of(work)

    def _trial(self, checkpointing: bool, side: int, bound: int) -> Usage:
        backend = self.backend
        empty_cache(backend.device)
        backend.make_room(bound)
        backend.plan = Plan(1, checkpointing, backend.plan.text_on_cpu)
        with torch.no_grad():
            prompt = backend.encode_prompts([[""]])

        def work() -> None:
            text = {key: own.clone().requires_grad_(self.gradients) for key, own in prompt.items()}
            noisy = torch.ones(1, backend.latent_shape[0], side, side, device=backend.device)
            noise = backend.predict_noise(noisy, noisy.new_ones(1), Conditioning(text))
            if noise.requires_grad:
                noise.square().mean().backward()

        return usage_of(work)
