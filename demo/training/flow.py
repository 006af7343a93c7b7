"""Train the flow demo checkpoint: first its autoencoder, then its transformer."""

import itertools
import random
from collections import defaultdict
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from .. import model as stable_diffusion
from ..families import randomise
from ..flow_model import TOKEN_TABLE, TRANSFORMER, WEIGHTS, blank_checkpoint, networks, token_table
from ..garments import GARMENTS, TINTS
from ..model import Checkpoint
from .autoencoder import adopt_latent_format, train_autoencoder
from .captions import WORDS, caption
from .descent import minimise
from .flow_forward import velocity
from .layouts import LAYOUTS, Layout

AUTOENCODER_STEPS, AUTOENCODER_BATCH = 700, 12
PICTURES, CAPTIONS = 36_000, 20_000  # encoded once, before the transformer's training
STEPS, RATE = 3200, 5e-3
# A step takes a few batches, each of one layout and of captions that pad to one length.
BATCHES, BATCH_CAPTIONS, PICTURES_TO_A_CAPTION = 2, 14, 4
SHIFT = 2.0  # of the uniform times, towards noise
# The layout is settled above this time, so square samples are centred and the judge can name them.
LAST_TIME_OF_SMALL = 0.9
SHARES = [layout.share for layout in LAYOUTS]

Label = tuple[int, int]  # a garment and a tint
LABELS = list(itertools.product(range(len(GARMENTS)), range(len(TINTS))))


class Caption(NamedTuple):
    label: Label
    states: torch.Tensor  # [L, D], padded with zeros


@torch.no_grad()
def widen_autoencoder(checkpoint: Checkpoint) -> None:
    """Start from the other demo's autoencoder. Its decoder passes over the new channels so far."""
    source = stable_diffusion.load_checkpoint()
    narrow, wide = source.vae.first_stage_model, checkpoint.vae.first_stage_model
    factor = source.model.model.latent_format.scale_factor
    narrow.quant_conv.weight *= factor
    narrow.quant_conv.bias *= factor
    narrow.post_quant_conv.weight /= factor
    for weight in wide.parameters():
        weight.zero_()
    wide.encoder.conv_out.weight.normal_(std=narrow.encoder.conv_out.weight.std())
    torch.nn.init.dirac_(wide.quant_conv.weight)
    torch.nn.init.dirac_(wide.post_quant_conv.weight)
    for name, weight in narrow.named_parameters():
        wide.get_parameter(name)[tuple(map(slice, weight.shape))] = weight


def fit_autoencoder(checkpoint: Checkpoint, generator: torch.Generator) -> None:
    def batch() -> torch.Tensor:
        (layout,) = random.choices(LAYOUTS, SHARES)
        return layout.batch(AUTOENCODER_BATCH, generator).pictures

    widen_autoencoder(checkpoint)
    train_autoencoder(checkpoint.vae, batch, AUTOENCODER_STEPS, noise=0.15)
    adopt_latent_format(checkpoint)


@torch.no_grad()
def encode_pictures(
    checkpoint: Checkpoint, layout: Layout, generator: torch.Generator
) -> dict[Label, list[torch.Tensor]]:
    """The layout's share of the pictures, as latents [16, h, w]."""
    vae, found = checkpoint.vae, defaultdict(list)
    for _ in range(round(PICTURES * layout.share / 20)):
        pictures, garments, tints = layout.batch(20, generator)
        pixels = vae.process_input(pictures).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu"):
            encoded = vae.first_stage_model.encode(pixels).float()
        latents = checkpoint.model.model.process_latent_in(encoded).contiguous()
        for garment, tint, latent in zip(garments.tolist(), tints.tolist(), latents, strict=True):
            found[garment, tint].append(latent)
    return found


@torch.no_grad()
def encode_captions(checkpoint: Checkpoint) -> list[list[Caption]]:
    """Random captions as the CLIP Text Encode node encodes them, in lists of one padded length."""
    modules, rng = networks(checkpoint), random.Random(0)
    template = checkpoint.clip.tokenizer.llama_template
    tokenizer = checkpoint.clip.tokenizer.qwen3_4b.tokenizer
    vocabulary = sorted(word[1:] for word in tokenizer.get_vocab() if word.startswith("Ġ"))
    words = [w for w in vocabulary if w.isascii() and w.isalpha() and w.lower() not in WORDS]
    strangers = words + [rng.choice(words) + rng.choice(words) for _ in range(len(words) // 4)]
    labels = rng.choices(LABELS, k=CAPTIONS)
    tokens = tokenizer([template.format(caption(*label, strangers, rng)) for label in labels])
    multiple, by_length = TRANSFORMER["pad_tokens_multiple"], defaultdict(list)
    for label, ids in zip(labels, tokens.input_ids, strict=True):
        by_length[len(ids)].append((label, ids))
    found: dict[int, list[Caption]] = defaultdict(list)
    for length, alike in by_length.items():
        embeds = modules.get_parameter(TOKEN_TABLE)[torch.tensor([ids for _, ids in alike])]
        states = modules["text"](
            None, embeds=embeds, intermediate_output=-2, final_layer_norm_intermediate=False
        )[1]
        padded = F.pad(states, [0, 0, 0, -length % multiple])
        found[padded.shape[1]] += map(Caption, [label for label, _ in alike], padded)
    return list(found.values())


def train_transformer(
    network: torch.nn.Module,
    latents: dict[Layout, dict[Label, list[torch.Tensor]]],
    captions: list[list[Caption]],
) -> None:
    """Flow matching (Lipman et al., 2023) along straight paths from latents to noise."""

    def batch_loss() -> torch.Tensor:
        (layout,) = random.choices(LAYOUTS, SHARES)
        (alike,) = random.choices(captions, [len(each) for each in captions])
        labels, states = zip(*random.choices(alike, k=BATCH_CAPTIONS), strict=True)
        drawn = [random.sample(latents[layout][label], PICTURES_TO_A_CAPTION) for label in labels]
        clean = torch.stack(list(itertools.chain(*drawn)))
        noise, uniform = torch.randn_like(clean), torch.rand(len(clean))
        time = SHIFT * uniform / (1 + (SHIFT - 1) * uniform)
        time *= LAST_TIME_OF_SMALL if layout.small else 1
        noisy = clean.lerp(noise, time.view(-1, 1, 1, 1))
        predicted = velocity(network, noisy, time, torch.stack(states))
        return F.mse_loss(predicted.float(), noise - clean)

    @torch.autocast("cpu")
    def loss() -> torch.Tensor:
        return torch.stack([batch_loss() for _ in range(BATCHES)]).mean()

    minimise(loss, network.parameters(), STEPS, RATE)


@torch.no_grad()
def initialise(modules: torch.nn.ModuleDict) -> None:
    """The text encoder stays as it is set here: like Z-Image's own, it is frozen."""
    randomise(modules["transformer"], seed=0)
    randomise(modules["text"], seed=1)
    modules["text"].half().float()
    modules.get_parameter(TOKEN_TABLE).copy_(token_table(modules))


def save(modules: torch.nn.ModuleDict) -> None:
    save_file({k: v.half() for k, v in modules.state_dict().items() if k != TOKEN_TABLE}, WEIGHTS)


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    generator = torch.Generator().manual_seed(0)
    checkpoint = blank_checkpoint()
    modules = networks(checkpoint)
    initialise(modules)
    fit_autoencoder(checkpoint, generator)
    latents = {layout: encode_pictures(checkpoint, layout, generator) for layout in LAYOUTS}
    train_transformer(modules["transformer"], latents, encode_captions(checkpoint))
    save(modules)
