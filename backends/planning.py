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
from .weights import is_quantised, weight_bytes

if TYPE_CHECKING:
    from .base import BaseBackend

PROMPTS_AT_ONCE = 8
LEAST_RESOLUTION = 256
LORA_BYTES = 21  # for a value in training: itself, its gradient, its average and Prodigy's state
LORA_SHARE = 0.25  # of the room. LoRAs that need more are kept in system memory


class Planner:
    """For passes with gradients, or without. It keeps what it has measured.

    The backend must be loaded for all but `placements` and `refusal`.
    """

    def __init__(
        self, backend: "BaseBackend", gradients: bool, training: LoraTraining | None = None
    ) -> None:
        self.backend, self.gradients = backend, gradients
        self.loras, self.text = (
            (training.loras, training.text) if training else ((), backend.holds_text)
        )
        self._lora_bytes = LORA_BYTES * sum(lora.size for lora in self.loras)
        # Of weights that are cast as they are used, autograd would keep a second copy.
        weights = (weight for weight in backend.denoiser.parameters() if weight.ndim > 1)
        cast = any(is_quantised(each) or each.dtype != backend.compute_dtype for each in weights)
        self._checkpointing = [False] if not gradients else [True] if cast else [False, True]
        self._measured: dict[tuple[bool, bool], Trials] = {}

    def placements(self, available: int) -> list[Plan]:
        """Where the weights could be with room to spare, from the fastest to the most frugal."""
        backend = self.backend
        if backend.streams and not self.gradients:
            plans = [Plan(1, text_on_cpu=not self.text)]
        else:
            places = sorted({backend.plan.text_on_cpu or not self.text, True})
            plans = [Plan(1, text_on_cpu=each) for each in places]
        if self.gradients and backend.streams_in_training:
            plans.append(Plan(1, text_on_cpu=True, streamed=self._denoiser_bytes))
        return [plan for plan in plans if self._room(available, plan) > 0]

    def fastest(self, available: int, placement: Plan) -> Plan | None:
        """A step that is slow for where its weights are also recomputes."""
        room = self._room(available, placement) - self._text_bytes(placement.text_on_cpu)
        slow = placement.streamed or (placement.text_on_cpu and self.text)
        for checkpointing in self._checkpointing[-1 if slow else 0 :]:
            trials = self.trials(plan := replace(placement, checkpointing=checkpointing))
            if passes := trials.passes(room):
                plan = replace(plan, passes=passes)
                plan = self._with_loras(plan, trials, room) if self.loras else plan
                return self._streaming_least(plan, available) if plan.streamed else plan
        return None

    def _streaming_least(self, plan: Plan, available: int) -> Plan:
        """What a single pass leaves free goes to weights."""
        spare = available - self.working_memory(plan := replace(plan, passes=1))
        return replace(plan, streamed=max(1, min(plan.streamed, plan.streamed - spare)))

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
        trials = self.trials(plan)
        passes = HEADROOM * plan.passes * trials.measured[trials.side].peak
        passes += 0 if plan.loras_on_cpu else self._lora_bytes
        return round(passes + self._text_bytes(plan.text_on_cpu)) + WORKSPACE

    def refusal(self, available: int) -> UserError:
        """It names the largest resolution that a trial has shown to fit."""
        backend, streamed = self.backend, self.gradients and self.backend.streams_in_training
        frugal = Plan(1, self.gradients, True, streamed=streamed * self._denoiser_bytes)
        room, measured = self._room(available, frugal), self.trials(frugal).measured
        side = max((s for s, each in measured.items() if HEADROOM * each.peak <= room), default=0)
        problem = (
            f"{backend.family} at {backend.resolution} px needs more than the "
            f"{available / GIB:.1f} GiB that is free, of which its weights take "
            f"{backend.resident_bytes(text_on_cpu=True) / GIB:.1f}."
        )
        if (resolution := side * backend.downscale // 64 * 64) >= LEAST_RESOLUTION:
            return UserError(f"{problem} Set the resolution to {resolution}, which fits.")
        return UserError(
            f"{problem} No resolution fits: use fp8 weights, half precision or a smaller model, "
            "or close other programs that use the device."
        )

    def _room(self, available: int, placement: Plan) -> int:
        """Bytes that are left for the passes."""
        resident = self.backend.resident_bytes(placement.text_on_cpu) - placement.streamed
        return available - resident - WORKSPACE

    @cached_property
    def _denoiser_bytes(self) -> int:
        return weight_bytes(self.backend.denoiser)

    def trials(self, plan: Plan) -> Trials:
        """Of the passes that such a plan makes."""
        most = LARGEST_TENSOR if self.backend.device.type == "mps" else torch.inf
        fresh = Trials(
            self.backend.latent_shape[-1], partial(self._trial, plan.checkpointing), most
        )
        return self._measured.setdefault((plan.checkpointing, plan.streamed > 0), fresh)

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
        backend.plan = replace(backend.plan, passes=1, checkpointing=checkpointing)
        with torch.no_grad():
            prompt = backend.encode_prompts([backend.longest_prompt])

        def work() -> None:
            wanted = self.gradients and (self.text or not self.loras)
            text = {
                key: own.clone().requires_grad_(wanted and own.is_floating_point())
                for key, own in prompt.items()
            }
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
