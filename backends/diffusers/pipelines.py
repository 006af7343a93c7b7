"""Load a pipeline from a hub id, a folder or one checkpoint file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    DDPMScheduler,
    DiffusionPipeline,
    StableDiffusionPipeline,
    StableDiffusionXLPipeline,
)
from diffusers.loaders.single_file_utils import (
    SingleFileComponentError,
    infer_diffusers_model_type,
    load_single_file_checkpoint,
)
from torch import Tensor

from ...kernels.errors import UserError
from ..slots import SLOT, SLOT_ID

SUPPORTED = (
    "Use an SD1.x, SD2.x or SDXL text-to-image checkpoint. "
    "Flow models run in ComfyUI, which the `queue` command drives."
)
PIPELINES = {
    "StableDiffusionPipeline": StableDiffusionPipeline,
    "StableDiffusionXLPipeline": StableDiffusionXLPipeline,
}
FILE_PIPELINES = {
    "v1": StableDiffusionPipeline,
    "v2": StableDiffusionPipeline,
    "xl_base": StableDiffusionXLPipeline,
}
LAST_SIGNAL = 2.0**-24  # stands in for the 0 that ends a zero-terminal-SNR schedule


def load_pipeline(
    model: str,
    dtype: torch.dtype,
    loras: Sequence[tuple[str, float]] = (),
    config: str | None = None,
    variant: str | None = None,
) -> Any:
    """With the LoRAs merged in at their strengths.

    `config` describes a single file's parts. `variant` picks among a folder's weight files.
    """
    try:
        pipeline = (
            _from_file(model, dtype, config)
            if Path(model).is_file()
            else _from_folder(model, dtype, variant)
        )
    except UserError:
        raise
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load the model '{model}'. Give a Hugging Face id, a diffusers folder or a "
            f"checkpoint file.\n{error}"
        ) from error
    _check_tokenizers(pipeline, config or model)
    for path, strength in loras:
        _merge_lora(pipeline, Path(path), strength)
    return pipeline


def training_sigmas(scheduler: Any) -> Tensor:
    """The noise levels that the model was trained on, whichever sampler its pipeline came with."""
    signal = (
        DDPMScheduler.from_config(scheduler.config).alphas_cumprod.double().clamp(min=LAST_SIGNAL)
    )
    return ((1 - signal) / signal).sqrt().float()


def _from_folder(model: str, dtype: torch.dtype, variant: str | None) -> Any:
    kind = DiffusionPipeline.load_config(model)["_class_name"]
    if kind not in PIPELINES:
        raise UserError(f"This model ({kind}) is not supported. {SUPPORTED}")
    pipeline = PIPELINES[kind]
    return pipeline.from_pretrained(model, dtype=dtype, variant=variant, **_unused(pipeline))


def _from_file(model: str, dtype: torch.dtype, config: str | None) -> Any:
    checkpoint = load_single_file_checkpoint(model)
    kind = infer_diffusers_model_type(checkpoint)
    whole = any(key.startswith("model.diffusion_model.") for key in checkpoint)
    if kind not in FILE_PIPELINES or not whole or "edm_vpred.sigma_max" in checkpoint:
        raise UserError(f"'{Path(model).name}' is not a supported checkpoint. {SUPPORTED}")
    if kind == "v2" and config is None:  # diffusers would assume v, and train on the wrong target
        raise UserError(
            f"'{Path(model).name}' is an SD2 file, which does not say whether it predicts noise "
            "or v. Give --config the diffusers model that it was made from."
        )
    # Fine-tunes of SD1 and SDXL mark these with empty tensors, which diffusers passes over.
    marks: dict[str, dict[str, object]] = {
        "v_pred": {"prediction_type": "v_prediction"},
        "ztsnr": {"rescale_betas_zero_snr": True},
    }
    marked = {k: v for mark in marks.keys() & checkpoint.keys() for k, v in marks[mark].items()}
    del checkpoint
    try:
        pipeline = FILE_PIPELINES[kind].from_single_file(
            model, config=config, dtype=dtype, **_unused(FILE_PIPELINES[kind])
        )
    except SingleFileComponentError as error:
        raise UserError(
            f"'{Path(model).name}' lacks a part. {error.message.splitlines()[0]} "
            "Use a checkpoint that holds its VAE and its text encoders."
        ) from error
    except OSError as error:  # the file itself has been read
        raise UserError(
            f"'{Path(model).name}' holds only weights, and its tokenizer and layout could not be "
            f"{f'read from {config}' if config else 'downloaded'}. Go online, or give --config a "
            f"diffusers folder of the same family.\n{error}"
        ) from error
    pipeline.scheduler = DDPMScheduler.from_config(pipeline.scheduler.config, **marked)
    return pipeline


def _check_tokenizers(pipeline: Any, source: str) -> None:
    """Without its files, transformers makes a tokenizer that knows no word, and says nothing."""
    for name, part in pipeline.components.items():
        if (
            name.startswith("tokenizer")
            and part is not None
            and part.convert_tokens_to_ids(SLOT) != SLOT_ID
        ):
            raise UserError(
                f"The {name} for '{source}' lacks CLIP's vocabulary. Its files are missing, or "
                "their download was cut short. Get them again."
            )


def _unused(pipeline: type) -> dict[str, Any]:
    """The options that leave out a part which training never calls."""
    unchecked = {"safety_checker": None, "requires_safety_checker": False}
    return unchecked if pipeline is StableDiffusionPipeline else {}


def _merge_lora(pipeline: Any, path: Path, strength: float) -> None:
    if not path.is_file():
        raise UserError(f"There is no LoRA file '{path}'.")
    try:
        pipeline.load_lora_weights(path.parent, weight_name=path.name)
    except (OSError, ValueError, RuntimeError, KeyError) as error:
        raise UserError(f"The LoRA '{path.name}' does not fit this model.\n{error}") from error
    if not pipeline.get_list_adapters():
        raise UserError(f"The LoRA '{path.name}' changes no layer of this model.")
    pipeline.fuse_lora(lora_scale=strength)
    pipeline.unload_lora_weights()
