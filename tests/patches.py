"""Models with the patches that people put on them."""

import importlib

import torch


def with_lora(model, clip):
    """One that changes every cross-attention."""
    model, generator = model.clone(), torch.Generator().manual_seed(0)
    weights = {k: v for k, v in model.model.state_dict().items() if "attn2.to_v" in k}
    changes = {k: (0.1 * torch.randn(v.shape, generator=generator),) for k, v in weights.items()}
    assert model.add_patches(changes)
    return model, clip


def random_lora(seed=0):
    generator, lora = torch.Generator().manual_seed(seed), {}
    for layer in (
        "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_v",
        "lora_te_text_model_encoder_layers_0_mlp_fc1",
    ):
        lora[f"{layer}.lora_up.weight"] = 0.3 * torch.randn(64, 4, generator=generator)
        lora[f"{layer}.lora_down.weight"] = 0.3 * torch.randn(4, 32, generator=generator)
        lora[f"{layer}.alpha"] = torch.tensor(4.0)
    return lora


def node(name, *inputs, **named):
    """The first output of one of the host's own nodes, given as `module.Class`."""
    module, kind = name.split(".")
    made = getattr(importlib.import_module(f"comfy_extras.nodes_{module}"), kind)()
    return getattr(made, made.FUNCTION)(*inputs, **named)[0]


def patched(model, method, *arguments):
    """A clone, on which one of the patcher's methods was called."""
    model = model.clone()
    getattr(model, method)(*arguments)
    return model
