"""KMM guidance as a patch on a MODEL, which any of the host's samplers then follows."""

from typing import Any

import torch
from comfy.model_patcher import ModelPatcher, set_model_options_post_cfg_function
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy.sd import VAE
from torch import Tensor

from ...kernels.errors import UserError
from ...kernels.features import Extractor
from ...kernels.matching.guidance import FeatureGuidance, Guidance
from ...kernels.matching.references import Encode, References
from ...kernels.pictures import resized
from .gradients import differentiable
from .managed import Managed, load_fully

KEY = "kmm_guidance"
LEAST_CELLS = 8  # a smaller picture is enlarged for the VAE


def reference_encoder(model: ModelPatcher, vae: VAE | None) -> Encode:
    if vae is None or vae.first_stage_model is None:
        raise UserError("The checkpoint has no VAE. Wire one in from its own loader.")
    layout = model.get_model_object("latent_format")
    if (vae.latent_channels, vae.latent_dim) != (layout.latent_channels, layout.latent_dimensions):
        raise UserError("This VAE is not the model's. Wire the one that decodes its latents.")
    if vae.latent_dim < 2 or vae.output_channels < 3:  # some sound has latents of two axes
        raise UserError("KMM Guidance takes models of pictures and video.")
    cell = round(vae.spacial_compression_encode())

    @torch.inference_mode()
    def encode(picture: Tensor) -> Tensor:
        """One at a time, as a video VAE would take a batch for the frames of one clip."""
        height, width = (cell * max(LEAST_CELLS, round(n / cell)) for n in picture.shape[1:])
        pixels = resized(picture, height, width).movedim(0, -1)[None]
        [latent] = layout.process_in(vae.encode(pixels).float()).cpu()
        if not latent.isfinite().all():
            raise UserError("The VAE gave NaN. Start ComfyUI with --fp32-vae, or use another VAE.")
        return latent[:, 0] if latent.ndim == 4 else latent

    return encode


def with_guidance(
    model: ModelPatcher,
    references: References,
    strength: float,
    features: Managed[Extractor] | None,
) -> ModelPatcher:
    patched, patch = model.clone(), _Patch(references, strength, features)
    patched.add_wrapper_with_key(WrappersMP.PREDICT_NOISE, KEY, patch.predict)
    if features is not None:
        # The host loads these together with the model, so neither evicts the other.
        earlier = patched.get_additional_models_with_key(KEY)
        patched.set_additional_models(KEY, [*earlier, features.patcher])
    return patched


class _Patch:
    def __init__(
        self, references: References, strength: float, features: Managed[Extractor] | None
    ) -> None:
        self.references, self.strength, self.features = references, strength, features
        self.by_size: dict[tuple[int, ...], Guidance] = {}

    def predict(
        self,
        run: WrapperExecutor,
        x: Tensor,
        sigma: Tensor,
        options: dict[str, Any],
        seed: int | None,
    ) -> Tensor:
        """Around all of a guider, as some would scale a shift made in a post-CFG hook."""
        negatives: list[Tensor | None] = []

        def note_negative(step: dict[str, Any]) -> Tensor:
            negatives[:] = [step["uncond_denoised"]]
            return step["denoised"]

        denoised = run(
            x, sigma, set_model_options_post_cfg_function(dict(options), note_negative), seed
        )
        snr = signal_to_noise(run.class_obj.inner_model.model_sampling, sigma)
        networks = [self.features.network] if self.features else []
        if self.features:
            load_fully(self.features.patcher)
        with differentiable(*networks):
            shift = self._guidance(denoised).shift(denoised, snr, self.strength, seed or 0)
        guided = denoised + shift
        # CFG++ samplers take their direction from this, and would follow the shift many times.
        for negative in negatives:
            if negative is not None:
                negative.add_(shift)
        return guided

    def _guidance(self, latents: Tensor) -> Guidance:
        if latents.ndim not in (4, 5):
            raise UserError("KMM Guidance takes latents of pictures or video, without sound.")
        if (size := tuple(latents.shape[-2:])) not in self.by_size:
            features, references = self.features, self.references
            self.by_size[size] = (
                FeatureGuidance(references, size, features.network, features.device)
                if features
                else Guidance(references, size)
            )
        return self.by_size[size]


def signal_to_noise(sampling: Any, sigma: Tensor) -> float:
    """By the model's own way of adding noise, which differs between diffusion and flow."""
    sigma = sigma.flatten()[:1].float()
    one, zero = torch.ones_like(sigma), torch.zeros_like(sigma)
    signal, noise = (sampling.noise_scaling(sigma, *parts) for parts in ((zero, one), (one, zero)))
    return float((signal / noise) ** 2)
