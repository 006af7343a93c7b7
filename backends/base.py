"""What the ComfyUI and diffusers backends share: memory, checkpointing and the vocabulary."""

import gc
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..kernels.diffusion.backend import (
    CheckedGradient,
    Conditioning,
    Family,
    LoraTraining,
    Prompt,
    Sampling,
    Vectors,
    loras_in,
    plain_text,
)
from ..kernels.errors import UserError
from .checking import Removal, checked_gradient
from .lora_hooks import Layers, LoraHooks, weight_shape
from .memory import FIRST_SIDE, Plan, empty_cache, is_out_of_memory
from .patching import name_of, recomputed, replaced, wrapped_forward
from .planning import PROMPTS_AT_ONCE, Planner
from .resident import CPU

T = TypeVar("T")

DISTILLED = Sampling(steps=4, cfg=1.0)
TRAINED_MULTIPLE = 64  # pixels; the UNets were trained on such sides, which they halve evenly
SUPPORTED = "Use an SD1.x, SD2.x or SDXL text-to-image checkpoint."
TRAINABLE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

log = logging.getLogger(__name__)


class StableDiffusion(ABC):
    """A `Backend`, less what depends on the library that holds the model."""

    family: Family
    resolution: int
    device: torch.device
    sigmas: Tensor
    sampling = Sampling(steps=16, cfg=5.0)
    plan = Plan(1)
    _loras = LoraHooks(dict)  # while it is loaded, those of its own layers

    text_device: torch.device  # unless the plan moves the text encoders to the CPU
    compute_dtype: torch.dtype
    streams = False  # without gradients, weights that do not fit are brought in layer by layer
    # The classes of block whose activations can be recomputed.
    denoiser_blocks: tuple[type, ...]
    text_blocks: tuple[type, ...]

    @property
    @abstractmethod
    def denoiser(self) -> nn.Module: ...

    @property
    @abstractmethod
    def text_encoder(self) -> nn.Module: ...

    @abstractmethod
    def decode_latents(self, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def lora_layers(self) -> Layers:
        """Of the denoiser and the text encoders. A layer's first name is the one to save it by."""

    @abstractmethod
    def _predict_noise(
        self, noisy: Tensor, sigma: Tensor, text: Mapping[str, Tensor], sizes: Tensor | None
    ) -> Tensor: ...

    @abstractmethod
    def fits(self, prompt: Prompt) -> bool: ...

    @abstractmethod
    def available_memory(self) -> int:
        """Bytes on the device, counting those that our own weights may already take."""

    @abstractmethod
    def make_room(self, size: int) -> None:
        """While loaded, see to it that so many of the available bytes are really free."""

    @abstractmethod
    def _on_device(self, gradients: bool) -> AbstractContextManager[None]:
        """Load the denoiser and the text encoders as `plan` says, and nothing else."""

    @abstractmethod
    def _fingerprint(self, *settings: object) -> str:
        """Of the settings, and of every weight, patch and option of the model."""

    @abstractmethod
    def _encode_pictures(self, pictures: Tensor) -> Tensor: ...

    @abstractmethod
    def _token_tables(self) -> Mapping[str, Tensor]: ...

    @abstractmethod
    def _token_ids(self, word: str) -> list[int]: ...

    @abstractmethod
    def _encode_prompts(self, prompts: Sequence[Prompt]) -> Mapping[str, Tensor]: ...

    @property
    def widths(self) -> Mapping[str, int]:
        return {key: table.shape[1] for key, table in self._token_tables().items()}

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return 4, self.resolution // 8, self.resolution // 8

    @property
    def side_multiple(self) -> int:
        """A small model gets finer steps, or it would have next to no buckets."""
        return min(TRAINED_MULTIPLE, 1 << ((self.resolution // 8).bit_length() - 1))

    @property
    def passes_at_once(self) -> int:
        return self.plan.passes

    @property
    def lora_device(self) -> torch.device:
        return CPU if self.plan.loras_on_cpu else self.device

    @cached_property
    def planners(self) -> Mapping[bool, Planner]:
        return {gradients: Planner(self, gradients) for gradients in (False, True)}

    def resident_bytes(self, text_on_cpu: bool) -> int:
        """Of the weights that are on the device while it works."""
        elsewhere = (CPU if text_on_cpu else self.text_device) != self.device
        return weight_bytes(self.denoiser, *([] if elsewhere else [self.text_encoder]))

    def check_memory(self, gradients: bool) -> None:
        if gradients:
            self._make_trainable()
        planner, available = self.planners[gradients], self.available_memory()
        if planner.room(available, text_on_cpu=True) <= 0 and (gradients or not self.streams):
            raise planner.refusal(available)

    @contextmanager
    def loaded(self, gradients: bool, training: LoraTraining | None = None) -> Iterator[None]:
        self.check_memory(gradients)
        planner = Planner(self, gradients, training) if training else self.planners[gradients]
        available, streamed = self.available_memory(), self.streams and not gradients
        places = sorted({self.plan.text_on_cpu, True}) if planner.text else [True]
        for text_on_cpu in [False] if streamed else places:
            if planner.room(available, text_on_cpu) <= 0:
                continue
            with self.loaded_as(gradients, Plan(1, text_on_cpu=text_on_cpu)):
                if plan := planner.fastest(available, text_on_cpu):
                    log.info("%s at %d px: %s", self.family, self.resolution, plan)
                    self.plan = plan
                    self.make_room(planner.working_memory(plan))
                    yield
                    if not planner.text:  # they left the device by choice, and may come back
                        self.plan = replace(self.plan, text_on_cpu=False)
                    return
        if not streamed:
            raise planner.refusal(available)
        with self.loaded_as(gradients, Plan(1)):
            yield

    @contextmanager
    def loaded_as(self, gradients: bool, plan: Plan) -> Iterator[None]:
        """As `loaded`, with a given plan in place of a measured one."""
        if gradients:
            self._make_trainable()
        self.plan, self._loras = plan, LoraHooks(self.lora_layers)
        with (
            self._on_device(gradients),
            self._loras,
            torch.set_grad_enabled(gradients),
            # Text encoders compute in fp32, where autograd would keep a second copy of them.
            wrapped_forward(_of_kind(self.text_encoder, self.text_blocks), self._recomputed),
            wrapped_forward(_of_kind(self.denoiser, self.denoiser_blocks), self._as_planned),
        ):
            try:
                yield
            except RuntimeError as error:
                if gradients and not is_out_of_memory(error):
                    with suppress(RuntimeError):  # if autograd is at fault, this says through what
                        checked_gradient(self, 2 * FIRST_SIDE, seed=0)
                raise

    def check_gradient(self, seed: int = 0) -> CheckedGradient:
        checked = self.within_memory(lambda: checked_gradient(self, self.latent_shape[-1], seed))
        log.info("The gradient is right: %s", checked)
        return checked

    def removable_patches(self) -> Mapping[str, Removal]:
        """By name, each with a way to do without it for a while."""
        return {}

    def other_patches(self) -> list[str]:
        hooks = {
            name_of(hook)
            for layer in (*self.denoiser.modules(), *self.text_encoder.modules())
            for hook in (*layer._forward_pre_hooks.values(), *layer._forward_hooks.values())
            if not getattr(hook, "__module__", "").startswith(str(__package__))
        }
        return [f"the hook {name}" for name in sorted(hooks)]

    def within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # The traceback held the failed attempt's tensors until here.
            gc.collect()
            empty_cache(self.device)
            if (smaller := self.plan.smaller()) is None:
                raise UserError(
                    f"Memory ran out for a single picture at {self.resolution} px. "
                    "Lower the resolution, or close other programs that use the device."
                )
            log.info("Out of memory. Trying again with %s", smaller)
            self.plan = smaller

    def fingerprint(self) -> str:
        return self._own_fingerprint

    @cached_property
    def _own_fingerprint(self) -> str:
        self._refuse_quantised()
        return self._fingerprint(self.sigmas, self.compute_dtype, self.resolution)

    def encode_pictures(self, pictures: Tensor) -> Tensor:
        latents = self._encode_pictures(pictures).float().cpu()
        if not latents.isfinite().all():
            raise UserError(
                "The VAE produced NaN. SDXL's overflows in fp16: run it in bf16 or fp32."
            )
        return latents

    def word_vectors(self, word: str) -> Vectors:
        ids = self._token_ids(word)
        return {key: table[ids].detach().float() for key, table in self._token_tables().items()}

    def token_norms(self) -> Mapping[str, float]:
        tables = self._token_tables()
        return {
            key: float(table.cpu().float().norm(dim=1).median()) for key, table in tables.items()
        }

    def lora_targets(self) -> Mapping[str, tuple[int, ...]]:
        """The linear layers of the transformer blocks, less the cross-attention.

        That stays as it is, so that the rest of a prompt keeps its meaning.
        """
        chosen = {
            layer
            for block in _of_kind(self.denoiser, self.denoiser_blocks)
            for part in ("attn1", "ff")
            for layer in _of_kind(getattr(block, part, nn.Identity()), (nn.Linear,))
        }
        first_names = {layer: name for name, layer in reversed(dict(self._loras.layers()).items())}
        return dict(sorted((first_names[layer], weight_shape(layer)) for layer in chosen))

    def row_norms(self, layer: str) -> Tensor:
        if layer not in self._row_norms:
            weight = cast(Tensor, self._loras.layers()[layer].weight).detach()
            self._row_norms[layer] = weight.flatten(1).float().norm(dim=1)[:, None].to(self.device)
        return self._row_norms[layer]

    @cached_property
    def _row_norms(self) -> dict[str, Tensor]:
        return {}

    @torch.no_grad()
    def remember(self, prompts: Sequence[Prompt]) -> None:
        texts = sorted({text for text in map(plain_text, prompts) if text is not None})
        for start in range(0, len(texts), PROMPTS_AT_ONCE):
            some = texts[start : start + PROMPTS_AT_ONCE]
            encoded = self._encode_prompts([[text] for text in some])
            for row, text in enumerate(some):
                self._remembered[text] = {k: v[row, None].cpu() for k, v in encoded.items()}

    @cached_property
    def _remembered(self) -> dict[str | None, Mapping[str, Tensor]]:
        return {}

    def encode_prompts(self, prompts: Sequence[Prompt]) -> Conditioning:
        starts = range(0, len(prompts), PROMPTS_AT_ONCE)
        chunks = [prompts[start : start + PROMPTS_AT_ONCE] for start in starts]

        def encode(chunk: Sequence[Prompt]) -> Mapping[str, Tensor]:
            loras = [[lora for lora in loras_in(each) if lora.adapts_text] for each in chunk]
            with self._loras.applying(loras):
                return self._encode_prompts(chunk)

        if (texts := list(map(plain_text, prompts))) and self._remembered.keys() >= set(texts):
            parts = [self._remembered[text] for text in texts]
        elif len(chunks) > 1 and torch.is_grad_enabled():
            parts = [checkpoint(encode, chunk, use_reentrant=False) for chunk in chunks]
        else:
            parts = [encode(chunk) for chunk in chunks]
        text = {key: torch.cat([part[key] for part in parts]).to(self.device) for key in parts[0]}
        return Conditioning(text, list(map(loras_in, prompts)))

    def predict_noise(
        self, noisy: Tensor, sigma: Tensor, conditioning: Conditioning, sizes: Tensor | None = None
    ) -> Tensor:
        with self._loras.applying(conditioning.loras):
            return self._predict_noise(noisy, sigma, conditioning, sizes)

    def _make_trainable(self) -> None:
        self._refuse_quantised()

    def _refuse_quantised(self) -> None:
        """Quantised layers may skip gradients or round them to nothing, without any error."""
        for name, network in {"model": self.denoiser, "text encoder": self.text_encoder}.items():
            for weight in network.parameters():
                kind = type(weight)
                if weight.dtype not in TRAINABLE_DTYPES or kind not in (nn.Parameter, Tensor):
                    raise UserError(
                        f"The {name} has quantised weights ({kind.__name__}, {weight.dtype}), "
                        "which cannot be trained through. Load it in fp16, bf16 or fp32."
                    )

    def _as_planned(self, block: nn.Module) -> Callable[..., Tensor]:
        plain, frugal = block.forward, self._recomputed(block)
        return lambda *args, **kwargs: (frugal if self.plan.checkpointing else plain)(
            *args, **kwargs
        )

    def _recomputed(self, block: nn.Module) -> Callable[..., Tensor]:
        """By the time of its backward pass, another batch's LoRAs may be in place."""
        forward = block.forward

        def run(*args: object, **kwargs: object) -> Tensor:
            as_now = replaced(self._loras, "batch", self._loras.batch)
            return recomputed(as_now(forward))(*args, **kwargs)

        return run


def checked_resolution(resolution: int, own: int) -> int:
    if resolution % 8 or (resolution and resolution < 64):
        raise UserError(
            f"The resolution must be a multiple of 8 from 64 up, or 0 for the model's own "
            f"({own}). It is {resolution}."
        )
    return resolution or own


def sizes_of(latents: Tensor, given: Tensor | None) -> Tensor:
    """[B, 6] for SDXL: those that were given, or else of whole pictures of the latents' size."""
    size = [8 * side for side in latents.shape[-2:]]
    return torch.tensor([*size, 0, 0, *size]).expand(len(latents), -1) if given is None else given


def weight_bytes(*networks: nn.Module) -> int:
    return sum(weight.nbytes for network in networks for weight in network.parameters())


def _of_kind(network: nn.Module, kinds: tuple[type, ...]) -> Iterable[nn.Module]:
    return [module for module in network.modules() if isinstance(module, kinds)]
