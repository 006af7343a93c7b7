"""What makes a MODEL, a CLIP and a VAE train as they do, apart from how the host holds them now."""

from collections.abc import Iterator

from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor, nn

from .loading import settled

# No model reads these. Checkpoints may leave them out, and the host then leaves them uninitialised.
UNUSED = (
    "logit_scale",
    "clip_l.transformer.text_projection.",
    "clip_h.transformer.text_projection.",
)


def ingredients(model: ModelPatcher, clip: CLIP, vae: VAE) -> Iterator[object]:
    sampling = model.get_model_object("model_sampling")
    yield (
        type(sampling),
        getattr(sampling, "sigma_data", 1),
        model.get_model_object("latent_format"),
    )
    yield clip.layer_idx, clip.tokenizer_options
    for patcher in (model, clip.patcher, vae.patcher):
        yield from _weights_as_read(patcher)
        objects = {k: v for k, v in patcher.object_patches.items() if k != "model_sampling"}
        yield sorted(patcher.patches.items()), objects, patcher.weight_wrapper_patches
        yield patcher.model_options["transformer_options"], patcher.injections
        yield patcher.forced_hooks, patcher.forced_hooks and patcher.hook_patches


def changing_parts(model: ModelPatcher, clip: CLIP) -> Iterator[object]:
    """A patch may refer to these, whose state is the host's bookkeeping."""
    for newest in (model, clip.patcher):
        yield from newest.model.modules()
        patcher = newest
        while patcher is not None:
            yield patcher
            patcher = patcher.parent


def _weights_as_read(patcher: ModelPatcher) -> Iterator[Tensor]:
    """Without their patches, whose sums are rounded by device."""
    network: nn.Module = patcher.model
    for key, weight in sorted(network.named_parameters()):
        if not any(name in key for name in UNUSED):
            if key in patcher.backup:
                weight = patcher.backup[key].weight
            elif key in patcher.hook_backup:
                weight = patcher.hook_backup[key][0]
            path, _, name = key.rpartition(".")
            yield settled(weight, network.get_submodule(path), name)
