"""The stock samplers, and an AND sampler that shares no code with the composer."""

from contextlib import contextmanager
from itertools import pairwise

import comfy.cldm.cldm
import comfy.controlnet
import comfy.sample
import comfy.samplers
import nodes
import torch
from comfy_extras import nodes_custom_sampler as custom

from concept_discovery.demo.families import randomise
from concept_discovery.demo.stock import encode_text
from concept_discovery.nodes.composition.composer import ConceptANDComposer

NEGATIVE = "blurry"
STEPS, SEED, CFG = 3, 7, 3.0
LEFT = (torch.arange(64) < 32).float().expand(1, 64, 64)
SMALL_LEFT = LEFT[:, ::8, ::8]


def composed(checkpoint, prompt, negative=NEGATIVE, **inputs):
    return ConceptANDComposer.execute(checkpoint.clip, prompt, negative, **inputs).args


def empty(batch=1):
    return {"samples": torch.zeros(batch, 4, 8, 8)}


def schedule(model):
    return comfy.samplers.calculate_sigmas(model.model.model_sampling, "normal", STEPS)


def ksampler(model, positive, negative, cfg=CFG, batch=1, sampler="euler"):
    node = nodes.KSampler()
    (out,) = node.sample(
        model, SEED, STEPS, cfg, sampler, "normal", positive, negative, empty(batch)
    )
    return out["samples"]


def advanced(model, guider):
    noise, sampler = custom.Noise_RandomNoise(SEED), comfy.samplers.sampler_object("euler")
    node = custom.SamplerCustomAdvanced()
    return node.sample(noise, guider, sampler, schedule(model), empty())[0]["samples"]


def by_hand(checkpoint, rule, batch=1, control=None):
    """Euler steps on `rule(eps, sigma)`, where `eps(prompt)` is one pass of the bare UNet."""
    model, sigmas = checkpoint.model.model, schedule(checkpoint.model)
    v_prediction = model.model_type.name == "V_PREDICTION"
    x = comfy.sample.prepare_noise(empty(batch)["samples"], SEED) * (1 + sigmas[0] ** 2).sqrt()

    def eps(prompt, unet=model.diffusion_model, crop=...):
        ((text, options),) = encode_text(checkpoint, prompt) if isinstance(prompt, str) else prompt
        y = model.encode_adm(width=64, height=64, **options)
        scale = (1 + sigma**2) ** -0.5
        time = model.model_sampling.timestep(sigma).float().repeat(batch)
        inputs = {"x": x[crop] * scale, "timesteps": time, "context": text.repeat(batch, 1, 1)}
        extra = {"control": control(**inputs)} if control else {}
        out = unet(**inputs, y=y if y is None else y.repeat(batch, 1), **extra)
        return scale * (out + sigma * scale * x[crop]) if v_prediction else out

    for sigma, following in pairwise(sigmas):
        x = x + (following - sigma) * rule(eps, sigma)
    return model.process_latent_out(x)


def distance(latents, expected):
    """Relative, because random weights do not denoise and their latents reach into the hundreds."""
    return float((latents - expected).abs().max() / expected.std())


@contextmanager
def batch_sizes(model):
    sizes = []
    unet = model.model.diffusion_model
    with unet.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))):
        yield sizes


def random_controlnet(model):
    """The host's ControlNet, a hint for it, and its `control` for `by_hand`."""
    network = comfy.cldm.cldm.ControlNet(**model.model.model_config.unet_config, hint_channels=3)
    randomise(network, 0)
    hint = LEFT[..., None].expand(-1, -1, -1, 3)
    control = comfy.controlnet.ControlNet(network, load_device=model.load_device)
    return control, hint, lambda **inputs: network(hint=hint.movedim(-1, 1), **inputs)
