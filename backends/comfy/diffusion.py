"""An SD1, SD2 or SDXL that a user wired in, as a `Backend`."""

from collections.abc import Mapping, Sequence
from functools import partial

import comfy.model_sampling
import torch
from comfy.clip_model import CLIPLayer
from comfy.ldm.modules.attention import BasicTransformerBlock
from comfy.ldm.modules.diffusionmodules.openaimodel import ResBlock
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from ...kernels.diffusion.backend import PROMPT_TOO_LONG, Prompt
from ...kernels.errors import UserError
from ..stable_diffusion import DISTILLED, StableDiffusion, sizes_of
from .base import HostedBackend
from .families import STABLE_DIFFUSIONS, family_of, text_family, unsupported
from .text import text_encoders, token_tables, tokenize

SIZE_NAMES = ("height", "width", "crop_h", "crop_w", "target_height", "target_width")


class ComfyBackend(HostedBackend, StableDiffusion):
    denoiser_blocks = (ResBlock, BasicTransformerBlock)
    text_blocks = (CLIPLayer,)

    def __init__(self, model: ModelPatcher, clip: CLIP, vae: VAE, resolution: int = 0) -> None:
        _check_supported(model)
        super().__init__(model, clip, vae, resolution)
        if text_family(clip) != self.family:
            raise UserError(
                f"The model is {self.family}, but the CLIP is {text_family(clip)}. "
                "Take both from the same checkpoint."
            )
        sampling = model.get_model_object("model_sampling")
        # Playground's latents deviate by 0.5, so a sigma hides twice as much of them.
        self._deviation = sampling.sigma_data
        self.sigmas = sampling.sigmas.float().cpu() / self._deviation
        if hasattr(sampling, "original_timesteps"):  # set to lcm
            self.sampling = DISTILLED

    def _usual_resolution(self) -> int:
        sampling = self.model.get_model_object("model_sampling")
        v = isinstance(sampling, comfy.model_sampling.V_PREDICTION)
        return {"SD1": 512, "SD2": 768 if v else 512, "SDXL": 1024}[self.family]

    def _predict_noise(
        self, noisy: Tensor, sigma: Tensor, text: Mapping[str, Tensor], sizes: Tensor | None
    ) -> Tensor:
        noisy, sigma = noisy * self._deviation, sigma * self._deviation
        if self.family == "SDXL":
            told = self._size_embeddings(sizes_of(noisy, sizes)).to(noisy.device)
            text = {**text, "y": torch.cat([text["y"], told], dim=1)}
        denoised = self._denoise(noisy, sigma, text)
        return (noisy - denoised) / sigma.view(-1, 1, 1, 1)

    def fits(self, prompt: Prompt) -> bool:
        tokens = tokenize(self.clip, prompt, disable_weights=True)
        return all(len(sections) == 1 for sections in tokens.values())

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


def _check_supported(model: ModelPatcher) -> None:
    config, sampling = model.model.model_config, model.get_model_object("model_sampling")
    if family_of(model) not in STABLE_DIFFUSIONS or config.noise_aug_config is not None:
        raise unsupported(model)
    if config.unet_config["in_channels"] != 4:
        raise unsupported(model, " for inpainting or editing")
    if not isinstance(sampling, comfy.model_sampling.EPS):
        raise unsupported(model, " with flow sampling")
