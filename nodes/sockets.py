"""The pack's socket types, and conversions between the host's values and ours."""

import json
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io
from PIL import Image

from ..kernels.errors import UserError
from ..kernels.pictures import as_rgb

CATEGORY = "concept discovery"

Concepts = io.Custom("CONCEPTS")  # a ConceptSet
PictureGroups = io.Custom("CONCEPT_GROUPS")  # a Groups
Features = io.Custom("FEATURE_EXTRACTOR")  # a Managed[Extractor]


def seed_input(tooltip: str) -> io.Int.Input:
    """A seed that stays put. By default the front end would change it after every run."""
    return io.Int.Input(
        "seed",
        default=0,
        min=0,
        max=2**64 - 1,
        tooltip=tooltip,
        control_after_generate=False,
    )


def checkpoint_inputs(model_tooltip: str) -> list[io.Input]:
    return [
        io.Model.Input("model", tooltip=model_tooltip),
        io.Clip.Input("clip", tooltip="The model's text encoder, with any clip skip."),
        io.Vae.Input("vae", tooltip="The model's VAE."),
    ]


def whole_lists(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For `is_input_list` nodes: the named inputs stay lists and the others become one value."""

    def decorate(execute: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(execute)
        def unwrapped(cls: type, **inputs: list[Any]) -> Any:
            for name in inputs.keys() - set(names):
                if len(inputs[name]) != 1:
                    raise UserError(f"`{name}` takes one value, but got {len(inputs[name])}.")
            return execute(cls, **{k: v if k in names else v[0] for k, v in inputs.items()})

        return unwrapped

    return decorate


def validated(check: Callable[[str], object], text: str | None) -> bool | str:
    """For `validate_inputs`: True, or why not. A text that comes over a wire is not known yet."""
    try:
        if text is not None:
            check(str(text))
    except UserError as error:
        return str(error)
    return True


def report_text(report: dict[str, Any]) -> str:
    """JSON in which a user's names stay text, as ComfyUI 0.3.75 previews it as Markdown."""
    text = json.dumps(report, ensure_ascii=False)
    return text.replace("<", "\\u003c").replace("![", "!\\u005b")


def to_pictures(images: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A list of the host's batches [B, H, W, C] as single RGB pictures [3, H, W]."""
    return [as_rgb(image.movedim(-1, 0)) for batch in images for image in batch]


def to_image(pictures: torch.Tensor) -> torch.Tensor:
    """One picture [3, H, W] or a batch [B, 3, H, W] as the host's [B, H, W, 3]."""
    return pictures.reshape(-1, *pictures.shape[-3:]).movedim(1, -1)


def sheet_image(sheet: Image.Image) -> torch.Tensor:
    """A sheet as the host's [1, H, W, 3]."""
    return torch.from_numpy(np.array(sheet))[None] / 255
