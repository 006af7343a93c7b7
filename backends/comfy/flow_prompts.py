"""A flow model's prompts. Each is encoded once by the host, and waits in system memory."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from comfy.sd import CLIP
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_map_only

from ...kernels.diffusion.backend import Conditioning, Prompt, loras_in, plain_text
from ...kernels.errors import UserError
from ...system_memory import free_memory
from ..memory import GIB

MOST_TOKENS = 512  # which the models were trained with at most


class EncodedPrompts:
    """They differ in length. A `Conditioning` holds them padded, each with its number here."""

    def __init__(self, clip: CLIP, dtype: torch.dtype) -> None:
        self._clip, self._dtype = clip, dtype
        self._numbers: dict[str, int] = {}
        self._states: list[Tensor] = []  # [tokens, D]
        self._extras: list[dict[str, Any]] = []  # a pooled vector, a mask, another tokenizer's ids

    @property
    def longest(self) -> str:
        return max(self._numbers, key=lambda text: len(self._states[self._numbers[text]]))

    @property
    def width(self) -> int:
        return self._states[0].shape[-1]

    def fits(self, prompt: Prompt) -> bool:
        tokens = self._clip.tokenize(_text(prompt))
        return all(sum(map(len, sections)) <= MOST_TOKENS for sections in tokens.values())

    def missing(self, prompts: Iterable[Prompt]) -> list[str]:
        return sorted(set(map(_text, prompts)) - self._numbers.keys())

    def add(self, texts: Sequence[str]) -> None:
        """The host loads the text encoder for it, and may unload the denoiser."""
        for text in texts:
            with torch.inference_mode():
                found = self._clip.encode_from_tokens(self._clip.tokenize(text), return_dict=True)
            with torch.inference_mode(False):
                extras = tree_map_only(Tensor, lambda own: own.to("cpu", copy=True), found)
                self._states.append(extras.pop("cond")[0].to(self._dtype))
            self._extras.append(extras)
            self._numbers[text] = len(self._numbers)
            if text == texts[0]:
                _check_room(len(texts), self._states[-1].nbytes)

    def conditioning(self, prompts: Sequence[Prompt]) -> Conditioning:
        numbers = [self._numbers[_text(prompt)] for prompt in prompts]
        states = pad_sequence([self._states[number] for number in numbers], batch_first=True)
        text = {"states": states, "numbers": torch.tensor(numbers)}
        return Conditioning(text, list(map(loras_in, prompts)))

    def as_encoded(self, conditioning: Conditioning, row: int) -> dict[str, Any]:
        """One row, as the host's sampler would have it from CLIP Text Encode."""
        number = int(conditioning["numbers"][row])
        states = conditioning["states"][row, None, : len(self._states[number])]
        return {**self._extras[number], "cross_attn": states, "guidance": conditioning.guidance}


def _text(prompt: Prompt) -> str:
    if (text := plain_text(prompt)) is None:
        raise UserError(
            "On a flow model a concept is a LoRA of the denoiser alone. "
            "Apply one that also adapts the text encoder with ComfyUI's Load LoRA."
        )
    return text


def _check_room(count: int, each: int) -> None:
    if count * each > (free := free_memory()):
        raise UserError(
            f"The {count} prompts take {count * each / GIB:.1f} GiB of system memory once they are "
            f"encoded, and {free / GIB:.1f} is free. Use fewer captions or groups at a time."
        )
