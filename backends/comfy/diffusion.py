"""The MODEL, CLIP and VAE that a user wired in, as a `Backend`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import comfy.model_sampling
import comfy.supported_models
import torch
from comfy.clip_model import CLIPLayer
from comfy.ldm.modules.attention import BasicTransformerBlock
from comfy.ldm.modules.diffusionmodules.openaimodel import ResBlock
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from ...kernels.diffusion.backend import PROMPT_TOO_LONG, Family, Prompt
from ...kernels.errors import UserError
from ..base import (
    DISTILLED,
    SUPPORTED,
    StableDiffusion,
    checked_resolution,
    sizes_of,
    weight_bytes,
)
from ..checking import Removal
from ..fingerprints import fingerprint_of
from ..lora_hooks import Layers
from ..memory import shared_memory
from .gradients import differentiable, training_attention
from .identity import changing_parts, ingredients
from .loading import (
    held_for_training,
    load_for_inference,
    reclaimable_memory,
    without_paging,
)
from .lora_layers import denoiser_layers, text_layers
from .patches import built_in, removable
from .text import text_encoders, text_family, token_tables, tokenize

FAMILIES: dict[Family, type] = {
    "SD1": comfy.supported_models.SD15,
    "SD2": comfy.supported_models.SD20,
    "SDXL": comfy.supported_models.SDXL,
}
SIZE_NAMES = ("height", "width", "crop_h", "crop_w", "target_height", "target_width")


class ComfyBackend(StableDiffusion):
    """It changes nothing that outlasts `loaded`. `resolution` 0 is the model's own."""

    denoiser_blocks = (ResBlock, BasicTransformerBlock)
    text_blocks = (CLIPLayer,)
    streams = True

    def __init__(self, model: ModelPatcher, clip: CLIP, vae: VAE, resolution: int = 0) -> None:
        self.family = _family(model)
        _check_parts(self.family, model, clip, vae)
        self.resolution = checked_resolution(resolution, _own_resolution(self.family, model))
        self.model, self.clip, self.vae = model, clip, vae
        self.device, self.text_device = model.load_device, clip.patcher.load_device
        sampling = model.get_model_object("model_sampling")
        # Playground's latents deviate by 0.5, so a sigma hides twice as much of them.
        self._deviation, self._format = sampling.sigma_data, model.get_model_object("latent_format")
        self.sigmas = sampling.sigmas.float().cpu() / self._deviation
        if hasattr(sampling, "original_timesteps"):  # set to lcm
            self.sampling = DISTILLED
        self.compute_dtype = model.get_model_object("manual_cast_dtype") or model.model_dtype()
        self.transformer_options: dict[str, Any] = {
            **model.model_options["transformer_options"],
            "optimized_attention_override": training_attention,
        }

    @property
    def denoiser(self) -> torch.nn.Module:
        return self.model.model.diffusion_model

    @property
    def text_encoder(self) -> torch.nn.Module:
        return self.clip.cond_stage_model

    @torch.inference_mode()
    def _encode_pictures(self, pictures: Tensor) -> Tensor:
        latents = self.vae.encode(pictures.movedim(1, -1))
        return self._format.process_in(latents) / self._deviation

    @torch.inference_mode()
    def decode_latents(self, latents: Tensor) -> Tensor:
        pictures = self.vae.decode(self._format.process_out(latents * self._deviation))
        return pictures.movedim(-1, 1).float().cpu()

    def lora_layers(self) -> Layers:
        return denoiser_layers(self.model) | text_layers(self.clip)

    def _predict_noise(
        self, noisy: Tensor, sigma: Tensor, text: Mapping[str, Tensor], sizes: Tensor | None
    ) -> Tensor:
        noisy, sigma = noisy * self._deviation, sigma * self._deviation
        options = {**self.transformer_options, "sigmas": sigma, "cond_or_uncond": [0]}
        if self.family == "SDXL":
            told = self._size_embeddings(sizes_of(noisy, sizes)).to(noisy.device)
            text = {**text, "y": torch.cat([text["y"], told], dim=1)}
        denoised = self.model.model.apply_model(noisy, sigma, transformer_options=options, **text)
        return (noisy - denoised) / sigma.view(-1, 1, 1, 1)

    def fits(self, prompt: Prompt) -> bool:
        tokens = tokenize(self.clip, prompt, disable_weights=True)
        return all(len(sections) == 1 for sections in tokens.values())

    def available_memory(self) -> int:
        if self.device.type == "cpu":
            return shared_memory(self.device, weight_bytes(self.denoiser, self.text_encoder))
        ours = (each for each in (self.model, self.clip.patcher) if each.load_device == self.device)
        return reclaimable_memory(self.device, *ours)

    def make_room(self, size: int) -> None:
        if torch.is_inference_mode_enabled():  # for training, all else is unloaded already
            load_for_inference(self.model, self.clip, size)

    def removable_patches(self) -> Mapping[str, Removal]:
        return removable(self)

    def other_patches(self) -> list[str]:
        own = dict.fromkeys([*built_in(self.model), *built_in(self.clip.patcher)])
        return [*own, *super().other_patches()]

    def _fingerprint(self, *settings: object) -> str:
        parts = chain(settings, ingredients(self.model, self.clip, self.vae))
        return fingerprint_of(parts, passed_over=changing_parts(self.model, self.clip))

    def _make_trainable(self) -> None:
        super()._make_trainable()
        self.model, self.clip = without_paging(self.model, self.clip)

    @contextmanager
    def _on_device(self, gradients: bool) -> Iterator[None]:
        if not gradients:
            with torch.inference_mode():
                self.make_room(self.model.memory_required([1, *self.latent_shape]))
                yield
            return
        with (
            held_for_training(self.model, self.clip, self.plan),
            differentiable(self.model.model, self.text_encoder),
        ):
            yield

    def _token_tables(self) -> Mapping[str, Tensor]:
        return token_tables(self.clip)

    def _token_ids(self, word: str) -> list[int]:
        sections, *_ = self.clip.tokenize(word, return_word_ids=True).values()
        return [token for token, _, word_id in sections[0] if word_id]

    def _encode_prompts(self, prompts: Sequence[Prompt]) -> Mapping[str, Tensor]:
        """The host's own `encode_from_tokens` takes one prompt, and would reload the weights."""
        tokens = [tokenize(self.clip, prompt, disable_weights=True) for prompt in prompts]
        states = []
        for key, encoder in text_encoders(self.clip).items():
            rows = [[token for token, _ in section] for each in tokens for section in each[key]]
            if len(rows) > len(prompts):
                raise UserError(PROMPT_TOO_LONG)
            hidden, pooled = encoder.encode(rows)[:2]
            states.append(hidden)
        extra = {"y": pooled} if self.family == "SDXL" else {}
        return {"c_crossattn": torch.cat(states, dim=-1), **extra}

    def _size_embeddings(self, sizes: Tensor) -> Tensor:
        """What the host appends to the pooled vector. It takes one picture's sizes at a time."""
        encode = partial(self.model.model.encode_adm, pooled_output=torch.zeros(1, 0))
        distinct, rows = sizes.unique(dim=0, return_inverse=True)
        named = (dict(zip(SIZE_NAMES, each, strict=True)) for each in distinct.tolist())
        return torch.cat([encode(**each) for each in named])[rows]


def _family(model: ModelPatcher) -> Family:
    config, sampling = model.model.model_config, model.get_model_object("model_sampling")
    kind = type(config).__name__
    for family, base in FAMILIES.items():
        if not issubclass(type(config), base):
            continue
        if config.unet_config["in_channels"] != 4:
            kind = f"{kind} for inpainting or editing"
        elif not isinstance(sampling, comfy.model_sampling.EPS):
            kind = f"{kind} with flow sampling"
        elif config.noise_aug_config is None:
            return family
    raise UserError(f"This model ({kind}) is not supported. {SUPPORTED}")


def _check_parts(family: Family, model: ModelPatcher, clip: CLIP | None, vae: VAE | None) -> None:
    if clip is None or vae is None or vae.first_stage_model is None:
        missing = "CLIP" if clip is None else "VAE"
        raise UserError(f"The checkpoint has no {missing}. Wire one in from its own loader.")
    if text_family(clip) != family:
        raise UserError(
            f"The model is {family}, but the CLIP is {text_family(clip)}. "
            "Take both from the same checkpoint."
        )
    if (vae.latent_channels, vae.latent_dim, vae.downscale_ratio) != (4, 2, 8):
        raise UserError(f"This VAE is not one for {family}. Use the checkpoint's own.")


def _own_resolution(family: Family, model: ModelPatcher) -> int:
    """Checkpoints do not record it, but a loader may attach it."""
    v = isinstance(model.get_model_object("model_sampling"), comfy.model_sampling.V_PREDICTION)
    usual = {"SD1": 512, "SD2": 768 if v else 512, "SDXL": 1024}[family]
    return model.get_attachment("resolution") or usual
