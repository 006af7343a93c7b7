"""The tiny flow models in diffusers, called as its pipelines call them.

diffusers' own converters rename the weights, and gradients pass through them.
"""

from types import FunctionType

import diffusers
import torch
import torch.nn.functional as F
from diffusers.loaders import single_file_utils as converters
from torch.func import functional_call

from concept_discovery.demo.flow_families import WIDTH

HEADS = {"num_attention_heads": 2, "attention_head_dim": 32}
ROPE = {"axes_dims_rope": (8, 12, 12)}
GUIDANCE = torch.ones(1)  # at which kohya's trainer and ai-toolkit train a model that embeds it


def velocity(family, weights, x, t, text):
    """`x` is [1, C, H, W] and `t` [1]. `text` is an entry of CLIP Text Encode's output."""
    return MODELS[family](dict(weights), x, t, *text)


def call(model, weights, *inputs, **named):
    assert weights.keys() >= dict(model.named_parameters()).keys()
    return functional_call(model, weights, inputs, named)


def packed(x):
    return F.pixel_unshuffle(x, 2).flatten(2).mT


def unpacked(tokens, like):
    return F.pixel_shuffle(tokens.mT.unflatten(2, [side // 2 for side in like.shape[2:]]), 2)


def places(*counts):
    return torch.cartesian_prod(*map(torch.arange, counts)).float()


def with_scales(weights):
    """The first files' name for a norm's weight, which newer hosts change as they load."""
    return {key.replace("_norm.weight", "_norm.scale"): each for key, each in weights.items()}


def z_image(weights, x, t, states, _):
    sizes = {"dim": 256, "n_layers": 1, "n_refiner_layers": 1, "n_heads": 8, "n_kv_heads": 8}
    model = diffusers.ZImageTransformer2DModel(cap_feat_dim=WIDTH, axes_dims=[8, 12, 12], **sizes)
    weights = converters.convert_z_image_transformer_checkpoint_to_diffusers(weights)
    return -call(model, weights, [x[0, :, None]], 1 - t, [states[0]]).sample[0][None, :, 0]


def krea_2(weights, x, t, states, _):
    text = {"text_hidden_dim": WIDTH, "text_num_attention_heads": 2, "text_num_key_value_heads": 2}
    sizes = {"num_layers": 2, "num_key_value_heads": 1, "timestep_embed_dim": 32}
    model = diffusers.Krea2Transformer2DModel(**HEADS, **ROPE, **text, **sizes)
    weights = converters.convert_krea2_transformer_checkpoint_to_diffusers(weights)
    ids = F.pad(places(1, x.shape[2] // 2, x.shape[3] // 2), (0, 0, states.shape[1], 0))
    return unpacked(
        call(model, weights, packed(x), states.unflatten(2, (12, -1)), t, ids).sample, x
    )


def qwen_image(weights, x, t, states, _):
    sizes = {"num_layers": 2, "joint_attention_dim": WIDTH}
    model = diffusers.QwenImageTransformer2DModel(**HEADS, **ROPE, **sizes)
    shapes = [[(1, x.shape[2] // 2, x.shape[3] // 2)]]
    return unpacked(call(model, weights, packed(x), states, None, t, shapes).sample, x)


def flux_1(weights, x, t, states, extras):
    sizes = {"joint_attention_dim": WIDTH, "pooled_projection_dim": WIDTH, "guidance_embeds": True}
    model = diffusers.FluxTransformer2DModel(1, 64, 64, 1, 1, **HEADS, **ROPE, **sizes)
    convert = converters.convert_flux_transformer_checkpoint_to_diffusers  # for a width of 3,072
    narrow = tuple(64 if each == 3072 else each for each in convert.__code__.co_consts)
    convert = FunctionType(convert.__code__.replace(co_consts=narrow), vars(converters))
    ids = places(1, x.shape[2] // 2, x.shape[3] // 2), torch.zeros(states.shape[1], 3)
    inputs = packed(x), states, extras["pooled_output"], t, *ids, GUIDANCE
    return unpacked(call(model, convert(with_scales(weights)), *inputs).sample, x)


def flux_2(weights, x, t, states, _):
    guided = "guidance_in.in_layer.weight" in weights
    sizes = {"joint_attention_dim": 3 * WIDTH, "axes_dims_rope": [8] * 4, "guidance_embeds": guided}
    model = diffusers.Flux2Transformer2DModel(1, 128, 128, 1, 1, **HEADS, **sizes)
    weights = converters.convert_flux2_transformer_checkpoint_to_diffusers(with_scales(weights))
    states = F.pad(states, (0, 0, 512 - states.shape[1], 0))  # as the host pads Mistral's
    ids = places(1, *x.shape[2:], 1), places(1, 1, 1, 512)
    tokens = call(model, weights, x.flatten(2).mT, states, t, *ids, GUIDANCE if guided else None)
    return tokens.sample.mT.reshape(x.shape)


def anima(weights, x, t, states, extras):
    own = {k[12:]: weights.pop(k) for k in list(weights) if k.startswith("llm_adapter.")}
    adapter = diffusers.AnimaTextConditioner(WIDTH, WIDTH, WIDTH, 1, 2)
    states = call(adapter, own, states, extras["t5xxl_ids"][None])
    sizes = {"num_layers": 2, "text_embed_dim": WIDTH, "adaln_lora_dim": 16}
    places = {"rope_scale": (1.0, 4.0, 4.0), "extra_pos_embed_type": None}
    model = diffusers.CosmosTransformer3DModel(**HEADS, **sizes, **places)
    weights = converters.convert_cosmos_transformer_checkpoint_to_diffusers(weights)
    unpadded = torch.zeros(1, 1, *x.shape[2:])
    return call(model, weights, x[:, :, None], t, states, padding_mask=unpadded).sample[:, :, 0]


MODELS = {
    "Z-Image": z_image,
    "Krea 2": krea_2,
    "Qwen-Image": qwen_image,
    "Flux.2": flux_2,
    "Flux.2 Klein": flux_2,
    "Flux.1": flux_1,
    "Anima": anima,
}
