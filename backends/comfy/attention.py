"""Watch the cross-attention of the host's UNet, without changing what it computes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from comfy.ldm.modules.attention import CrossAttention, SpatialTransformer
from torch import Tensor

from ...kernels.diffusion.backend import Prompt
from ..slots import with_slots
from .diffusion import ComfyBackend


class ComfyAttentionBackend(ComfyBackend):
    """An `AttentionBackend`. It uses module hooks, which leave the user's own patches in place."""

    def concept_places(self, prompt: Prompt) -> Tensor:
        def words(parts: Prompt) -> Tensor:
            text, _ = with_slots(parts)
            sections, *_ = self.clip.tokenize(text, True, disable_weights=True).values()
            return torch.tensor([word > 0 for _, _, word in sections[0]])

        return words(prompt[:-1]) & ~words(prompt[:1])

    @contextmanager
    def recording(self, record: Callable[[Tensor], None]) -> Iterator[None]:
        latest: dict[str, Any] = {}

        def on_input(_: Any, inputs: tuple[Tensor, ...]) -> None:
            latest["size"] = inputs[0].shape[-2:]

        def on_queries(_: Any, _inputs: Any, queries: Tensor) -> None:
            latest["queries"] = queries

        def on_keys(layer: CrossAttention, _: Any, _inputs: Any, keys: Tensor) -> None:
            q, k = (x.float().unflatten(2, (layer.heads, -1)) for x in (latest["queries"], keys))
            scores = torch.einsum("bphd,bthd->bhpt", q, k) / layer.dim_head**0.5
            record(scores.softmax(-1).mean(1).mT.unflatten(2, latest["size"]))

        with ExitStack() as hooks:
            for module in self.denoiser.modules():
                if isinstance(module, SpatialTransformer):
                    hooks.enter_context(module.register_forward_pre_hook(on_input))
                    for layer in (block.attn2 for block in module.transformer_blocks):
                        hooks.enter_context(layer.to_q.register_forward_hook(on_queries))
                        hooks.enter_context(
                            layer.to_k.register_forward_hook(partial(on_keys, layer))
                        )
            yield
