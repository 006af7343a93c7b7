"""The backend for whichever model a user wired in."""

import comfy.model_sampling
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE

from .attention import ComfyAttentionBackend
from .families import STABLE_DIFFUSIONS, family_of
from .flow import FlowBackend


def backend_for(
    model: ModelPatcher, clip: CLIP, vae: VAE, resolution: int = 0
) -> ComfyAttentionBackend | FlowBackend:
    """`resolution` 0 is the model's own."""
    flows = isinstance(model.get_model_object("model_sampling"), comfy.model_sampling.CONST)
    kind = (
        FlowBackend
        if flows and family_of(model) not in STABLE_DIFFUSIONS
        else ComfyAttentionBackend
    )
    return kind(model, clip, vae, resolution)
