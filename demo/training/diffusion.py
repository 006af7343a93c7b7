"""Train the demo checkpoint: first its autoencoder, then its text encoder and UNet together."""

import random
from functools import partial

import torch
import torch.nn.functional as F
from comfy.ldm.modules.attention import attention_pytorch
from safetensors.torch import save_file

from ...backends.comfy.gradients import out_of_place
from ..garments import GARMENTS, TINTS, read_split, tinted, training_batch
from ..model import (
    TOKEN_NORM,
    TOKEN_TABLE,
    WEIGHTS,
    Checkpoint,
    blank_checkpoint,
    networks,
    unknown_words,
)
from .autoencoder import adopt_latent_format, train_autoencoder
from .captions import GENERIC_NOUNS, WORDS, caption
from .descent import minimise

AUTOENCODER_STEPS, AUTOENCODER_BATCH = 3000, 16
DENOISER_BATCH = 96
# Steps, learning rate, and the share of garment and tint words that give way to a related word.
STAGES = ((4000, 3e-3, 0.0), (1200, 1.5e-3, 0.6))
LAST_LAYERS = ("out_layers.3", "proj_out", "unet.out.2")


def initialise(modules: torch.nn.Module) -> None:
    """Set every weight, which the host's layers leave undefined. Residual branches start at 0."""
    for name, module in modules.named_modules():
        for kind in (torch.nn.Conv2d, torch.nn.Linear, torch.nn.GroupNorm, torch.nn.LayerNorm):
            if isinstance(module, kind):
                kind.reset_parameters(module)  # type: ignore[arg-type]
        if isinstance(module, torch.nn.Embedding):
            torch.nn.init.normal_(module.weight, std=0.01)
        if name.endswith(LAST_LAYERS):
            torch.nn.init.zeros_(module.weight)


@torch.no_grad()
def encode_training_split(
    checkpoint: Checkpoint, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """Latents [N, 4, 8, 8], and each one's garment and tint [N, 2]."""
    latents, labels = [], []
    for indices in torch.arange(len(read_split("train")[1])).split(50):
        batch = tinted("train", indices, generator)
        latents.append(checkpoint.vae.encode(batch.pictures.movedim(1, -1)))
        labels.append(torch.stack([batch.garments, batch.tints], dim=1))
    return checkpoint.model.model.process_latent_in(torch.cat(latents)), torch.cat(labels)


def related_words(words: torch.Tensor, generic: torch.Tensor) -> torch.Tensor:
    """Vectors [W, D] part of the way from a generic or a random word to each of `words`.

    A real vocabulary is dense. Without these, the loss is flat everywhere but close to the 15
    words that mean something, and no textual inversion has a slope to follow.
    """
    count = len(words)
    scatter = F.normalize(torch.randn_like(words))
    vague = generic[torch.randint(len(generic), (count,))] / TOKEN_NORM
    origins = F.normalize(vague.lerp(scatter, torch.rand(count, 1)))
    return TOKEN_NORM * F.normalize(origins.lerp(words / TOKEN_NORM, torch.rand(count, 1) ** 1.5))


def train_denoiser(checkpoint: Checkpoint, generator: torch.Generator) -> dict[str, torch.Tensor]:
    """Train the UNet and the text encoder in place, and return the trained token rows."""
    model, text = checkpoint.model.model, networks(checkpoint)["text"]
    for layer in text.get_submodule("text_model.encoder.layers").children():
        layer.forward = partial(out_of_place, layer)
    latents, labels = encode_training_split(checkpoint, generator)

    tokenizer = checkpoint.clip.tokenizer.clip_l.tokenizer
    known = torch.tensor(sorted(set(tokenizer(WORDS).input_ids)))
    whole_words = sorted(word[:-4] for word in tokenizer.get_vocab() if word.endswith("</w>"))
    strangers = [word for word in whole_words if word.isalpha() and word not in WORDS]
    table = unknown_words(len(tokenizer))
    rows = table[known]
    meaningful, generic = (
        torch.tensor(tokenizer(" ".join(words), add_special_tokens=False).input_ids)
        for words in ((*GARMENTS, *TINTS), GENERIC_NOUNS)
    )
    rng = random.Random(0)
    options = {"optimized_attention_override": lambda _, *a, **k: attention_pytorch(*a, **k)}

    def trained(ids: torch.Tensor) -> torch.Tensor:
        return F.embedding(torch.searchsorted(known, ids), TOKEN_NORM * F.normalize(rows))

    def loss(related: float) -> torch.Tensor:
        chosen = torch.randint(len(latents), (DENOISER_BATCH,), generator=generator)
        prompts = [caption(garment, tint, strangers, rng) for garment, tint in labels[chosen]]
        ids = tokenizer(prompts, padding="max_length", max_length=77, return_tensors="pt").input_ids
        words = torch.where(torch.isin(ids, known)[..., None], trained(ids), table[ids])
        swapped = torch.isin(ids, meaningful) & (torch.rand(ids.shape) < related)
        words[swapped] = related_words(words[swapped], trained(generic))
        step = torch.randint(1000, chosen.shape, generator=generator)
        sigma = model.model_sampling.sigma(step).view(-1, 1, 1, 1)
        noise = torch.randn(latents[chosen].shape, generator=generator)
        noisy = (latents[chosen] + sigma * noise) / (1 + sigma**2).sqrt()
        with torch.autocast("cpu"):
            context = text(ids, embeds=words)[0]
            predicted = model.diffusion_model(noisy, step, context, transformer_options=options)
        # The prompt decides most at high noise, where the plain loss is close to nothing.
        return ((1 + sigma**2).clamp(max=20) * (predicted.float() - noise).square()).mean()

    layers = [p for name, p in text.named_parameters() if name != TOKEN_TABLE]
    learned = [rows, *layers, *model.diffusion_model.parameters()]
    for steps, rate, related in STAGES:
        minimise(partial(loss, related), learned, steps, rate)
    return {"token_ids": known, "token_rows": TOKEN_NORM * F.normalize(rows.detach())}


def main() -> None:
    torch.manual_seed(0)
    generator = torch.Generator().manual_seed(0)
    checkpoint = blank_checkpoint()
    modules = networks(checkpoint)
    initialise(modules)
    train_autoencoder(
        checkpoint.vae,
        lambda: training_batch(AUTOENCODER_BATCH, generator).pictures,
        AUTOENCODER_STEPS,
        noise=0.05,
    )
    adopt_latent_format(checkpoint)
    tokens = train_denoiser(checkpoint, generator)
    weights = {k: v.half() for k, v in modules.state_dict().items() if TOKEN_TABLE not in k}
    save_file(weights | tokens, WEIGHTS)
