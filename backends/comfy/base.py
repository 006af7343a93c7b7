"""The MODEL, CLIP and VAE that a user wired in, whatever kind of model they are."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor, nn

from ...kernels.errors import UserError
from ..base import BaseBackend, checked_resolution
from ..checking import Removal
from ..fingerprints import fingerprint_of
from ..lora_hooks import Layers
from ..memory import shared_memory
from ..patching import replaced
from ..weights import weight_bytes
from .families import family_of
from .gradients import fit_for_autograd, training_attention
from .identity import changing_parts, ingredients
from .loading import held_for_training, load_for_inference, reclaimable_memory, without_paging
from .lora_layers import denoiser_layers, text_layers
from .patches import built_in, removable
from .quantised import plain_weights


class HostedBackend(BaseBackend):
    """It changes nothing that outlasts `loaded`. `resolution` 0 is the model's own."""

    streams = True
    _deviation = 1.0  # of the host's latents
    _training: bool | None = None  # while it is loaded

    def __init__(self, model: ModelPatcher, clip: CLIP, vae: VAE, resolution: int) -> None:
        self.family, self._format = family_of(model), model.get_model_object("latent_format")
        self.model, self.clip, self.vae = model, clip, vae
        self._check_parts()
        self.channels, self.downscale = vae.latent_channels, vae.spacial_compression_encode()
        # Checkpoints do not record it, but a loader may attach it.
        own = model.get_attachment("resolution") or self._usual_resolution()
        self.resolution = checked_resolution(resolution, own, self.least_multiple)
        self.device, self.text_device = model.load_device, clip.patcher.load_device
        self.streams_in_training = model.offload_device != self.device and self.device.type != "mps"
        self.compute_dtype = model.get_model_object("manual_cast_dtype") or model.model_dtype()
        self.transformer_options: dict[str, Any] = {
            **model.model_options["transformer_options"],
            "optimized_attention_override": training_attention,
        }
        self._held, self._streamed, self._room = ExitStack(), 0, 0

    @abstractmethod
    def _usual_resolution(self) -> int: ...

    @property
    def training_warning(self) -> str:
        """Why its concepts may come out poorly, if anything says so."""
        return ""

    @property
    def denoiser(self) -> nn.Module:
        return self.model.model.diffusion_model

    @property
    def text_encoder(self) -> nn.Module:
        return self.clip.cond_stage_model

    @torch.inference_mode()
    def _encode_pictures(self, pictures: Tensor) -> Tensor:
        # A VAE with a time axis would take a batch for the frames of one film.
        batches = pictures.movedim(1, -1).split(1 if self.vae.latent_dim == 3 else len(pictures))
        latents = self._format.process_in(torch.cat(list(map(self.vae.encode, batches))))
        return latents.flatten(1, -3) / self._deviation

    @torch.inference_mode()
    def decode_latents(self, latents: Tensor) -> Tensor:
        scaled = self._format.process_out(self._in_hosts_shape(latents) * self._deviation)
        return self.vae.decode(scaled).flatten(0, -4)[..., :3].movedim(-1, 1).float().cpu()

    def lora_layers(self) -> Layers:
        return denoiser_layers(self.model) | text_layers(self.clip)

    def available_memory(self) -> int:
        if self.device.type == "cpu":
            return shared_memory(self.device, weight_bytes(self.denoiser, self.text_encoder))
        ours = (each for each in (self.model, self.clip.patcher) if each.load_device == self.device)
        return reclaimable_memory(self.device, *ours)

    def make_room(self, size: int) -> None:
        """For training, all else is unloaded already."""
        self._room = size
        if not self._training or self._streamed != self.plan.streamed:
            self._load()

    def removable_patches(self) -> Mapping[str, Removal]:
        return removable(self)

    def other_patches(self) -> list[str]:
        own = dict.fromkeys([*built_in(self.model), *built_in(self.clip.patcher)])
        return [*own, *super().other_patches()]

    def _denoise(self, x: Tensor, sigma: Tensor, inputs: Mapping[str, Any]) -> Tensor:
        """One pass, in the host's own scale of `x` and `sigma`."""
        options = {**self.transformer_options, "sigmas": sigma, "cond_or_uncond": [0]}
        shaped = self._in_hosts_shape(x)
        denoised = self.model.model.apply_model(
            shaped, sigma, transformer_options=options, **inputs
        )
        return denoised.flatten(1, -3)

    def _in_hosts_shape(self, latents: Tensor) -> Tensor:
        """With a time axis of one frame, if the model has one."""
        return latents[:, :, None] if self.vae.latent_dim == 3 else latents

    def _weight_of(self, layer: nn.Module) -> Tensor:
        if not hasattr(layer, "weight_function"):  # not one of the host's layers
            return super()._weight_of(layer)
        return plain_weights(layer, torch.float32, self.device)[0]

    def _fingerprint(self, *settings: object) -> str:
        parts = chain(settings, ingredients(self.model, self.clip, self.vae))
        return fingerprint_of(parts, passed_over=changing_parts(self.model, self.clip))

    def _make_trainable(self) -> None:
        self.model, clip = without_paging(self.model, self.clip if self.holds_text else None)
        self.clip = clip or self.clip

    @contextmanager
    def _on_device(self, gradients: bool) -> Iterator[None]:
        with (
            torch.inference_mode(not gradients),
            replaced(self, "_training", gradients),
            self._held,
        ):
            self._room = self.model.memory_required([1, *self.latent_shape])
            self._load()
            yield

    @contextmanager
    def _set_aside(self) -> Iterator[None]:
        """Let the host use the device for something else, between two passes."""
        self._held.close()
        yield
        if self._training is not None:
            self._load()

    def _load(self) -> None:
        self._held.close()
        clip = self.clip if self.holds_text else None
        if not self._training:
            load_for_inference(self.model, clip, self._room)
            return
        self._streamed, text = self.plan.streamed, [self.text_encoder] if clip else []
        self._held.enter_context(held_for_training(self.model, clip, self.plan))
        self._held.enter_context(fit_for_autograd(self.model.model, *text))

    def _check_parts(self) -> None:
        clip, vae, latents = self.clip, self.vae, self._format
        if clip is None or vae is None or vae.first_stage_model is None:
            missing = "CLIP" if clip is None else "VAE"
            raise UserError(f"The checkpoint has no {missing}. Wire one in from its own loader.")
        ours = vae.latent_channels, vae.latent_dim, vae.spacial_compression_encode()
        downscale = getattr(latents, "spacial_downscale_ratio", ours[2])  # older hosts do not say
        if ours != (latents.latent_channels, latents.latent_dimensions, downscale):
            raise UserError(f"This VAE is not one for {self.family}. Use the model's own.")
