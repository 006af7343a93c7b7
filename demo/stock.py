"""Sampling through ComfyUI's stock nodes, in this process."""

from typing import Any

import nodes
import torch

from .model import RESOLUTION, Checkpoint


@torch.inference_mode()
def encode_text(checkpoint: Checkpoint, text: str) -> Any:
    return nodes.CLIPTextEncode().encode(checkpoint.clip, text)[0]


@torch.inference_mode()
def generate(
    checkpoint: Checkpoint,
    positive: Any,
    negative: Any = "",
    *,
    count: int = 1,
    seed: int = 0,
    steps: int = 12,
    cfg: float = 4.0,
    width: int = RESOLUTION,
) -> torch.Tensor:
    """Pictures [count, 3, 64, width] from KSampler. The prompts are text or conditioning."""
    prompts = [
        encode_text(checkpoint, p) if isinstance(p, str) else p for p in (positive, negative)
    ]
    (empty,) = nodes.EmptyLatentImage().generate(width, RESOLUTION, count)
    (latent,) = nodes.KSampler().sample(
        checkpoint.model, seed, steps, cfg, "euler", "normal", *prompts, empty
    )
    return nodes.VAEDecode().decode(checkpoint.vae, latent)[0].movedim(-1, 1)
