"""The host's CLIP_VISION as a feature extractor."""

import math
from copy import deepcopy

import comfy.model_management as memory
import torch
from comfy.clip_vision import ClipVisionModel
from torch import Tensor

from ...kernels.features import Extractor, as_map
from .loading import is_paged
from .managed import Managed

FLEXIBLE_SIZE = 256  # for SigLIP 2, which takes any size and whose 256 patches make this square


class ClipVision(Extractor):
    """It bypasses the host's preprocessing, which rounds to bytes and so leaves no gradient."""

    name = "clip_vision"

    def __init__(self, vision: ClipVisionModel) -> None:
        super().__init__()
        self.model = vision.model
        self.size = vision.image_size if vision.image_size > 0 else FLEXIBLE_SIZE
        self.mean, self.std = vision.image_mean, vision.image_std

    def forward(self, pictures: Tensor) -> Tensor:
        embedded = self.model(pixel_values=self.prepared(pictures).float())[2]
        return embedded.mean(1) if embedded.ndim == 3 else embedded  # SigLIP gives every patch

    def patches(self, pictures: Tensor, depth: float = 1.0) -> Tensor:
        layers = max(len(m) for m in self.model.modules() if isinstance(m, torch.nn.ModuleList))
        layer = math.ceil(depth * layers) - 1
        prepared = self.prepared(pictures).float()
        return as_map(self.model(pixel_values=prepared, intermediate_output=layer)[1])


class SharedVision(Managed[Extractor]):
    """Loaded through the patcher that the host already has for it, so it is in memory once."""

    def __init__(self, vision: ClipVisionModel) -> None:
        self.network, self.patcher = ClipVision(vision), vision.patcher
        self.device: torch.device = vision.load_device


def managed_vision(vision: ClipVisionModel) -> Managed[Extractor]:
    """On the device that GANs run on, also where --lowvram keeps the host's own on the CPU."""
    if is_paged(vision.patcher):
        return ordinary_copy(vision)
    if vision.load_device != memory.get_torch_device():
        return Managed(deepcopy(ClipVision(vision)))
    return SharedVision(vision)


def ordinary_copy(vision: ClipVisionModel) -> Managed[Extractor]:
    """Newer hosts page weights in and out on demand, which would pull them from under autograd."""
    copy = ClipVisionModel(vision.config)
    copy.load_sd(vision.get_sd())
    return Managed(ClipVision(copy))
