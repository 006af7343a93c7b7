"""Other LoRA trainers. Each learns one subject from its pictures and a caption."""

from collections.abc import Callable
from dataclasses import dataclass

import comfy.sd
import diffusers
import nodes
import peft
import torch
import torch.nn.functional as F
from comfy_extras.nodes_train import TrainLoraNode
from torch import Tensor

from ..demo.model import Checkpoint, load_checkpoint
from ..demo.stock import encode_text
from ..demo.to_diffusers import to_diffusers
from ._timing import clock

Weights = dict[str, Tensor]  # of a LoRA, as its trainer would save them


@dataclass(frozen=True)
class Options:
    rate: float
    batch_size: int
    rank: int


# Gives the LoRA after a number of steps, and the seconds that those take. The numbers must rise.
Training = Callable[[int], tuple[Weights, float]]
Peer = Callable[[Tensor, str, Options], Training]


def train_lora_node(pictures: Tensor, caption: str, options: Options) -> Training:
    """ComfyUI's Train LoRA, in fp32 and without checkpointing, which is its quickest on a CPU."""
    checkpoint = load_checkpoint()
    inputs = {
        each.id: getattr(each, "default", None) for each in TrainLoraNode.define_schema().inputs
    }
    inputs |= {"training_dtype": "fp32", "lora_dtype": "fp32", "gradient_checkpointing": False}
    inputs |= {"learning_rate": options.rate, "batch_size": options.batch_size}
    inputs |= {"rank": options.rank, "model": checkpoint.model}

    @torch.inference_mode()
    def train(steps: int) -> tuple[Weights, float]:
        torch.manual_seed(0)
        start = clock()
        given = inputs | {"steps": steps, "positive": encode_text(checkpoint, caption)}
        # One latent for each picture: ComfyUI 0.3.75 fails on a single batch, on any model.
        pixels = pictures.movedim(1, -1).split(1)
        latents = [nodes.VAEEncode().encode(checkpoint.vae, each)[0] for each in pixels]
        lists = {name: [value] for name, value in given.items()} | {"latents": latents}
        outputs = TrainLoraNode.execute(**lists).result
        return next(each for each in outputs if isinstance(each, dict)), clock() - start

    return train


def diffusers_recipe(pictures: Tensor, caption: str, options: Options) -> Training:
    """The training of diffusers' DreamBooth LoRA example, with latents and text encoded once."""
    pipeline = to_diffusers(load_checkpoint())
    unet, schedule = pipeline.unet, diffusers.DDPMScheduler.from_config(pipeline.scheduler.config)
    torch.manual_seed(0)
    start, generator = clock(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        # Not a draw from the posterior, as there: the demo's autoencoder learned no variance.
        encoded = pipeline.vae.encode(2 * pictures - 1).latent_dist.mode()
        text = pipeline.encode_prompt(caption, "cpu", options.batch_size, False)[0]
    unet.add_adapter(
        peft.LoraConfig(
            r=options.rank,
            lora_alpha=options.rank,
            init_lora_weights="gaussian",
            target_modules=["to_q", "to_k", "to_v", "to_out.0"],
        )
    )
    learned = [each for each in unet.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(learned, options.rate)
    done, spent = 0, clock() - start

    def step() -> None:
        rows = torch.randperm(len(pictures), generator=generator)[: options.batch_size]
        latents = encoded[rows] * pipeline.vae.config.scaling_factor
        noise = torch.randn(latents.shape, generator=generator)
        times = torch.randint(schedule.config.num_train_timesteps, rows.shape, generator=generator)
        predicted = unet(schedule.add_noise(latents, noise, times), times, text).sample
        F.mse_loss(predicted, noise).backward()
        torch.nn.utils.clip_grad_norm_(learned, 1.0)
        optimiser.step()
        optimiser.zero_grad()

    def train(steps: int) -> tuple[Weights, float]:
        nonlocal done, spent
        start = clock()
        for _ in range(done, steps):
            step()
        done, spent = steps, spent + clock() - start
        state = peft.get_peft_model_state_dict(unet)
        weights = {f"unet.{name}": each.clone() for name, each in state.items()}
        return diffusers.utils.convert_state_dict_to_kohya(weights), spent

    return train


@torch.inference_mode()
def with_lora(checkpoint: Checkpoint, weights: Weights) -> Checkpoint:
    """As the stock Load LoRA applies a file that holds them."""
    model, clip = comfy.sd.load_lora_for_models(checkpoint.model, checkpoint.clip, weights, 1, 1)
    return Checkpoint(model, clip, checkpoint.vae)
