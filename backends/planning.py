"""Choose a backend's memory plan from trial passes of its own model."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch

from ..kernels.diffusion.backend import Conditioning, LoraTraining
from ..kernels.diffusion.lora import Factors, Lora
from ..kernels.errors import UserError
from ..system_memory import free_memory
from .live_tensors import Usage, usage_of
from .memory import GIB, HEADROOM, LARGEST_TENSOR, WORKSPACE, Plan, Trials, empty_cache

if TYPE_CHECKING:
    from .base import StableDiffusion

PROMPTS_AT_ONCE = 8
LEAST_RESOLUTION = 256
LORA_BYTES = 21  # for a value in training: itself, its gradient, its average and Prodigy's state
LORA_SHARE = 0.25  # of the room. LoRAs that need more are kept in system memory


class Planner:
    """For passes with gradients, or without. It keeps what it has measured.

    The backend must be loaded for all but `room` and `refusal`.
    """

    def __init__(
        self, backend: "StableDiffusion", gradients: bool, training: LoraTraining | None = None
    ) -> None:
        self.backend, self.gradients = backend, gradients
        self.loras, self.text = (training.loras, training.text) if training else ((), True)
        self._lora_bytes = LORA_BYTES * sum(lora.size for lora in self.loras)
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
        """A step that runs the text encoders on the CPU is slow, so there it also recomputes."""
        room = self.room(available, text_on_cpu) - self._text_bytes(text_on_cpu)
        for checkpointing in list(self.trials)[-1 if text_on_cpu and self.text else 0 :]:
            trials = self.trials[checkpointing]
            if passes := trials.passes(room):
                plan = Plan(passes, checkpointing, text_on_cpu)
                return self._with_loras(plan, trials, room) if self.loras else plan
        return None

    def _with_loras(self, plan: Plan, trials: Trials, room: float) -> Plan:
        needed = self._lora_bytes
        if needed <= LORA_SHARE * room and (passes := trials.passes(room - needed)):
            return replace(plan, passes=passes)
        if needed > (free := free_memory()):
            raise UserError(
                f"Training {len(self.loras)} LoRAs takes {needed / GIB:.1f} GiB of system memory, "
                f"and {free / GIB:.1f} is free. Train fewer groups at a time."
            )
        return replace(plan, loras_on_cpu=True)

    def working_memory(self, plan: Plan) -> int:
        """Bytes beyond the weights, for a plan that `fastest` gave."""
        trials = self.trials[plan.checkpointing]
        passes = HEADROOM * plan.passes * trials.measured[trials.side].peak
        passes += 0 if plan.loras_on_cpu else self._lora_bytes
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
            wanted = self.gradients and self.text
            text = {key: own.clone().requires_grad_(wanted) for key, own in prompt.items()}
            largest = sorted(self.loras, key=lambda lora: lora.size)[-1:]
            loras = [_in_training(lora, backend.device) for lora in largest]
            noisy = torch.ones(1, backend.latent_shape[0], side, side, device=backend.device)
            noise = backend.predict_noise(noisy, noisy.new_ones(1), Conditioning(text, [loras]))
            if noise.requires_grad:
                noise.square().mean().backward()

        return usage_of(work)


def _in_training(lora: Lora, device: torch.device) -> Lora:
    """As a micro-batch holds it: its values, its factors and the gradients of both."""

    def factor(like: torch.Tensor) -> torch.Tensor:
        return torch.zeros(like.shape, device=device, requires_grad=True) * 1

    return Lora({name: Factors(*map(factor, own)) for name, own in lora.layers.items()})
