"""What SD1, SD2 and SDXL share in either library: CLIP's vocabulary, and the UNet's blocks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..kernels.diffusion.backend import (
    Conditioning,
    Prompt,
    Sampling,
    Vectors,
    loras_in,
    plain_text,
)
from .base import BaseBackend
from .lora_hooks import weight_shape
from .memory import Plan
from .patching import wrapped_forward
from .planning import PROMPTS_AT_ONCE

DISTILLED = Sampling(steps=4, cfg=1.0)


class StableDiffusion(BaseBackend):
    """Gradients cross its text encoders, so its prompts may hold token vectors."""

    sampling = Sampling(steps=16, cfg=5.0)
    channels, downscale, least_multiple = 4, 8, 8
    holds_text = True
    # The classes of block whose activations can be recomputed.
    denoiser_blocks: tuple[type, ...]
    text_blocks: tuple[type, ...]

    @abstractmethod
    def _predict_noise(
        self, noisy: Tensor, sigma: Tensor, text: Mapping[str, Tensor], sizes: Tensor | None
    ) -> Tensor: ...

    @abstractmethod
    def _token_tables(self) -> Mapping[str, Tensor]: ...

    @abstractmethod
    def _token_ids(self, word: str) -> list[int]: ...

    @abstractmethod
    def _encode_prompts(self, prompts: Sequence[Prompt]) -> Mapping[str, Tensor]: ...

    @property
    def widths(self) -> Mapping[str, int]:
        return {key: table.shape[1] for key, table in self._token_tables().items()}

    @contextmanager
    def loaded_as(self, gradients: bool, plan: Plan) -> Iterator[None]:
        with (
            super().loaded_as(gradients, plan),
            # Text encoders compute in fp32, where autograd would keep a second copy of them.
            wrapped_forward(_of_kind(self.text_encoder, self.text_blocks), self._recomputed),
        ):
            yield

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
        first_names = {layer: name for name, layer in reversed(dict(self._loras.layers()).items())}
        chosen = {
            layer
            for block in self._blocks()
            for part in ("attn1", "ff")
            for layer in getattr(block, part, nn.Identity()).modules()
            if hasattr(layer, "in_features") and layer in first_names
        }
        return dict(sorted((first_names[layer], weight_shape(layer)) for layer in chosen))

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

        texts = list(map(plain_text, prompts))
        if self.plan.text_on_cpu and None not in texts:  # too slow to do again at every step
            for prompt, text in zip(prompts, texts, strict=True):
                if text not in self._remembered:
                    self.remember([prompt])
        if texts and self._remembered.keys() >= set(texts):
            parts = [self._remembered[text] for text in texts]
        elif len(chunks) > 1 and torch.is_grad_enabled():
            parts = [checkpoint(encode, chunk, use_reentrant=False) for chunk in chunks]
        else:
            parts = [encode(chunk) for chunk in chunks]
        joined = {key: torch.cat([part[key] for part in parts]).to(self.device) for key in parts[0]}
        return Conditioning(joined, list(map(loras_in, prompts)))

    def predict_noise(
        self, noisy: Tensor, sigma: Tensor, conditioning: Conditioning, sizes: Tensor | None = None
    ) -> Tensor:
        with self._loras.applying(conditioning.loras):
            return self._predict_noise(noisy, sigma, conditioning, sizes)

    def _blocks(self) -> Iterable[nn.Module]:
        return _of_kind(self.denoiser, self.denoiser_blocks)


def sizes_of(latents: Tensor, given: Tensor | None) -> Tensor:
    """[B, 6] for SDXL: those that were given, or else of whole pictures of the latents' size."""
    size = [8 * side for side in latents.shape[-2:]]
    return torch.tensor([*size, 0, 0, *size]).expand(len(latents), -1) if given is None else given


def _of_kind(network: nn.Module, kinds: tuple[type, ...]) -> Iterable[nn.Module]:
    return [module for module in network.modules() if isinstance(module, kinds)]
