"""Training of the demo checkpoints' autoencoders."""

from collections.abc import Callable

import comfy.sd
import torch

from ..model import Checkpoint
from .descent import minimise


def train_autoencoder(
    vae: comfy.sd.VAE, batch: Callable[[], torch.Tensor], steps: int, noise: float
) -> None:
    """Reconstruct through noisy latents of unit scale, so that near misses decode well too."""
    network = vae.first_stage_model

    def loss() -> torch.Tensor:
        pictures = vae.process_input(batch())
        with torch.autocast("cpu"):
            latents = network.encode(pictures).float()
            error = network.decode(latents + noise * torch.randn_like(latents)).float() - pictures
        spread, centre = torch.std_mean(latents, dim=(0, 2, 3))
        scale = ((spread - 1).square() + centre.square()).mean()
        return error.square().mean() + 0.2 * error.abs().mean() + 0.02 * scale

    minimise(loss, network.parameters(), steps, rate=4e-3)


@torch.no_grad()
def adopt_latent_format(checkpoint: Checkpoint) -> None:
    """Rescale and shift the latents so that the model's format brings them back to unit scale."""
    network, form = checkpoint.vae.first_stage_model, checkpoint.model.model.latent_format
    shift = form.process_out(0.0)
    network.quant_conv.weight /= form.scale_factor
    network.quant_conv.bias.copy_(form.process_out(network.quant_conv.bias))
    network.post_quant_conv.weight *= form.scale_factor
    network.post_quant_conv.bias -= shift * network.post_quant_conv.weight.sum((1, 2, 3))
