"""A diffusers pipeline as a `Backend`."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from diffusers import StableDiffusionPipeline, StableDiffusionXLPipeline
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn
from transformers.models.clip.modeling_clip import CLIPEncoderLayer

from ...kernels.diffusion.backend import PROMPT_TOO_LONG, Prompt
from ...kernels.errors import UserError
from ..base import checked_resolution
from ..fingerprints import fingerprint_of
from ..lora_hooks import Layers
from ..memory import MIB, is_out_of_memory, shared_memory
from ..patching import name_of, without_cudnn_attention
from ..slots import SLOT_ID, with_slots
from ..stable_diffusion import DISTILLED, StableDiffusion, sizes_of
from ..weights import is_quantised, weight_bytes
from .lora_layers import pipeline_layers
from .pipelines import SUPPORTED, training_sigmas
from .precision import computed_in_float32, upcast_attention

CPU = torch.device("cpu")
RESERVE = 400 * MIB  # left for the desktop and the driver, as ComfyUI does

log = logging.getLogger(__name__)


class DiffusersBackend(StableDiffusion):
    """Each part of the pipeline waits on the CPU, and visits `device` while it is needed.

    `resolution` 0 is the model's own. `clip_skip` counts as in ComfyUI and A1111: 1 is the text
    encoder's last layer and 2 the one before. 0 is the model's own.
    """

    denoiser_blocks = (ResnetBlock2D, BasicTransformerBlock)
    text_blocks = (CLIPEncoderLayer,)

    def __init__(
        self, pipeline: Any, device: torch.device = CPU, resolution: int = 0, clip_skip: int = 0
    ) -> None:
        self.pipeline, self.device, self.clip_skip = pipeline, device, clip_skip
        self.text_device = device
        self.prediction = pipeline.scheduler.config.get("prediction_type")
        _check_supported(pipeline, self.prediction)
        if isinstance(pipeline, StableDiffusionXLPipeline):
            self.family = "SDXL"
            self._encoders: Any = nn.ModuleDict(
                {"l": pipeline.text_encoder, "g": pipeline.text_encoder_2}
            )
            self._tokenizers = {"l": pipeline.tokenizer, "g": pipeline.tokenizer_2}
        else:
            open_clip = pipeline.text_encoder.config.hidden_act == "gelu"
            self.family, key = ("SD2", "h") if open_clip else ("SD1", "l")
            self._encoders = nn.ModuleDict({key: pipeline.text_encoder})
            self._tokenizers = {key: pipeline.tokenizer}
        # diffusers stores SD2's text encoder without its last layer.
        self._missing_layers = int(self.family == "SD2")
        layers = pipeline.text_encoder.config.num_hidden_layers + self._missing_layers
        if clip_skip and not self._missing_layers < clip_skip <= layers:
            raise UserError(
                f"Clip skip must be from {self._missing_layers + 1} to {layers} on this model, "
                f"or 0 for its own. It is {clip_skip}."
            )
        self.resolution = checked_resolution(
            resolution, 8 * pipeline.unet.config.sample_size, self.least_multiple
        )
        self.sigmas = training_sigmas(pipeline.scheduler)
        if "original_inference_steps" in pipeline.scheduler.config:  # LCM's and TCD's
            self.sampling = DISTILLED
        self.compute_dtype = pipeline.unet.dtype
        self._latent_scale = pipeline.vae.config.scaling_factor
        pipeline.vae.float()  # SDXL's overflows fp16
        for network in (self.denoiser, self.text_encoder, self.vae_network):
            network.eval().requires_grad_(False).to(CPU)

    @property
    def denoiser(self) -> nn.Module:
        return self.pipeline.unet

    @property
    def text_encoder(self) -> nn.Module:
        return self._encoders

    @property
    def vae_network(self) -> nn.Module:
        return self.pipeline.vae

    def decode_latents(self, latents: Tensor) -> Tensor:
        vae = self.pipeline.vae
        pictures = self._through_vae(lambda z: vae.decode(z).sample, latents / self._latent_scale)
        return (pictures / 2 + 0.5).clamp(0, 1)

    def lora_layers(self) -> Layers:
        return pipeline_layers(self.pipeline)

    def _predict_noise(
        self, noisy: Tensor, sigma: Tensor, text: Mapping[str, Tensor], sizes: Tensor | None
    ) -> Tensor:
        steps = (sigma[:, None].log() - self.sigmas.to(sigma).log()).abs().argmin(1)
        sigma = sigma.view(-1, 1, 1, 1)
        shrink = (1 + sigma**2).rsqrt()
        extra = {key: value.to(self.compute_dtype) for key, value in text.items()}
        if self.family == "SDXL":
            extra["time_ids"] = sizes_of(noisy, sizes).to(noisy)
        output = self.denoiser(
            (shrink * noisy).to(self.compute_dtype),
            steps,
            extra.pop("text"),
            added_cond_kwargs=extra,
        ).sample.float()
        return (
            output if self.prediction == "epsilon" else shrink * (output + sigma * shrink * noisy)
        )

    def fits(self, prompt: Prompt) -> bool:
        tokenizer = self.pipeline.tokenizer
        ids = tokenizer(with_slots(prompt)[0], verbose=False).input_ids
        return len(ids) <= tokenizer.model_max_length

    def available_memory(self) -> int:
        if self.device.type in ("cpu", "mps"):
            return shared_memory(self.device, weight_bytes(self.denoiser, self.text_encoder))
        card = torch.get_device_module(self.device)
        card.empty_cache()
        return card.mem_get_info(self.device)[0] - RESERVE

    def make_room(self, size: int) -> None:
        """Nothing else of ours is on the device."""

    def other_patches(self) -> list[str]:
        processors = set(map(name_of, self.pipeline.unet.attn_processors.values()))
        own = [
            f"the attention processor {name}" for name in sorted(processors - {"AttnProcessor2_0"})
        ]
        if any(getattr(block, "b1", None) for block in self.pipeline.unet.up_blocks):
            own.append("FreeU")
        return [*own, *super().other_patches()]

    def _make_trainable(self) -> None:
        """Quantised layers may skip gradients or round them to nothing, without any error."""
        for name, network in {"model": self.denoiser, "text encoder": self.text_encoder}.items():
            for weight in filter(is_quantised, network.parameters()):
                raise UserError(
                    f"The {name} has quantised weights ({type(weight).__name__}, {weight.dtype}), "
                    "which only ComfyUI trains through. Load it in fp16, bf16 or fp32."
                )

    def _fingerprint(self, *settings: object) -> str:
        self._make_trainable()
        configs = [self.pipeline.unet.config, self.pipeline.vae.config]
        configs += [encoder.config.to_dict() for encoder in self._encoders.values()]
        stated = [
            {k: c[k] for k in sorted(c) if k[0] != "_" and "version" not in k} for c in configs
        ]
        networks = self.denoiser, self.text_encoder, self.vae_network
        weights = [list(network.parameters()) for network in networks]
        return fingerprint_of([*settings, self.clip_skip, self.prediction, stated, weights])

    @contextmanager
    def _on_device(self, gradients: bool) -> Iterator[None]:
        with ExitStack() as undo:
            for network in [self.denoiser, *([] if self.plan.text_on_cpu else [self.text_encoder])]:
                undo.callback(network.to, CPU)
                network.to(self.device)
            if gradients:
                undo.enter_context(without_cudnn_attention())
            undo.enter_context(computed_in_float32(self.text_encoder))
            if self.compute_dtype == torch.float16:
                undo.enter_context(upcast_attention(self.denoiser))
            yield

    @torch.no_grad()
    def _through_vae(self, run: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """One row at a time. On a small card SDXL's VAE needs more memory than training does."""
        try:
            self.vae_network.to(self.device)
            return torch.cat([run(row.to(self.device)).cpu() for row in rows.split(1)])
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        finally:
            self.vae_network.to(CPU)
        log.warning("The VAE does not fit on %s, so it runs on the CPU.", self.device)
        return torch.cat([run(row.cpu()) for row in rows.split(1)])

    def _encode_pictures(self, pictures: Tensor) -> Tensor:
        vae = self.pipeline.vae
        means = self._through_vae(lambda x: vae.encode(x).latent_dist.mode(), 2 * pictures - 1)
        return means * self._latent_scale

    def _token_tables(self) -> Mapping[str, Tensor]:
        return {key: each.get_input_embeddings().weight for key, each in self._encoders.items()}

    def _token_ids(self, word: str) -> list[int]:
        return self.pipeline.tokenizer(word, add_special_tokens=False).input_ids

    def _encode_prompts(self, prompts: Sequence[Prompt]) -> Mapping[str, Tensor]:
        outputs = {key: self._run_encoder(key, prompts) for key in self._encoders}
        if self.family == "SDXL":
            layer = -(self.clip_skip or 2)
            return {
                "text": torch.cat([each.hidden_states[layer] for each in outputs.values()], dim=-1),
                "text_embeds": outputs["g"].text_embeds,
            }
        (output,) = outputs.values()
        layer = -max(1, self.clip_skip - self._missing_layers)
        return {"text": _final_norm(self.pipeline.text_encoder)(output.hidden_states[layer])}

    def _run_encoder(self, key: str, prompts: Sequence[Prompt]) -> Any:
        encoder, tokenizer = self._encoders[key], self._tokenizers[key]
        table = encoder.get_input_embeddings()
        texts, concepts = zip(*map(with_slots, prompts), strict=True)
        rows = tokenizer(list(texts), padding="max_length").input_ids
        if max(map(len, rows)) > tokenizer.model_max_length:
            raise UserError(PROMPT_TOO_LONG)
        ids = torch.tensor(rows, device=table.weight.device)
        slots = ids == SLOT_ID
        slots[:, 0] = False
        vectors = [each[key].to(ids.device) for prompt in concepts for each in prompt]

        def put_in(_module: nn.Module, _ids: Any, words: Tensor) -> Tensor:
            return words.masked_scatter(slots[..., None], torch.cat(vectors)) if vectors else words

        with table.register_forward_hook(put_in):
            return encoder(ids, output_hidden_states=True)


def _final_norm(encoder: nn.Module) -> nn.Module:
    """Its place differs between versions of transformers."""
    return next(m for name, m in encoder.named_modules() if name.endswith("final_layer_norm"))


def _check_supported(pipeline: Any, prediction: str | None) -> None:
    if not (
        isinstance(pipeline, StableDiffusionPipeline | StableDiffusionXLPipeline)
        and pipeline.text_encoder is not None
        and pipeline.unet.config.in_channels == 4
        and prediction in ("epsilon", "v_prediction")
        and "beta_schedule" in pipeline.scheduler.config
    ):
        raise UserError(f"This model ({type(pipeline).__name__}) is not supported. {SUPPORTED}")
