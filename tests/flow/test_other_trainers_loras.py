"""Other trainers' LoRAs for flow models act as they do in the stock Load LoRA."""

import comfy.sd
import pytest
import torch
from flow_steps import mismatch
from safetensors.torch import load_file, save_file

from concept_discovery.backends.comfy.choosing import backend_for
from concept_discovery.backends.comfy.families import check_concepts
from concept_discovery.backends.memory import Plan
from concept_discovery.demo.flow_families import random_flow_checkpoint
from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.concepts.editing import merge
from concept_discovery.kernels.errors import UserError

# With the inputs and outputs of each in the tiny model.
LAYERS = {
    "Z-Image": {
        "diffusion_model.layers.0.attention.to_q": (256, 256),
        "diffusion_model.layers.0.attention.to_v": (256, 256),
        "diffusion_model.layers.0.attention.to_out.0": (256, 256),
        "diffusion_model.layers.0.adaLN_modulation.0": (256, 1024),
    },
    "Krea 2": {
        "transformer.transformer_blocks.0.attn.to_gate": (64, 64),
        "transformer.text_fusion.layerwise_blocks.0.attn.to_v": (32, 32),
    },
    "Qwen-Image": {"transformer_blocks.0.attn.to_v": (64, 64)},
    "Flux.2": {"diffusion_model.double_blocks.0.img_attn.qkv": (64, 192)},
    "Flux.2 Klein": {"transformer.single_transformer_blocks.0.attn.to_out": (256, 64)},
    "Flux.1": {
        "transformer.transformer_blocks.0.attn.add_v_proj": (64, 64),
        "transformer.single_transformer_blocks.0.proj_mlp": (64, 256),
        "lora_unet_double_blocks_0_img_mlp_0": (64, 256),
    },
    "Anima": {"diffusion_model.llm_adapter.blocks.0.cross_attn.v_proj": (32, 32)},
}


def loaded(folder, layers):
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, (inputs, outputs) in layers.items():
        tensors[f"{name}.lora_A.weight"] = torch.randn(2, inputs, generator=generator) / inputs**0.5
        tensors[f"{name}.lora_B.weight"] = torch.randn(outputs, 2, generator=generator)
    save_file(tensors, path := folder / "theirs.safetensors")
    return load_concepts(path, "a bag"), tensors


def prediction(checkpoint, prompt):
    backend = backend_for(*checkpoint, 64)
    noisy = torch.randn(2, *backend.latent_shape, generator=torch.Generator().manual_seed(0))
    with backend.loaded_as(False, Plan(2)):
        return backend.predict_noise(noisy, torch.ones(2), backend.encode_prompts([prompt] * 2))


def test_it_predicts_as_in_the_stock_loader_also_once_it_is_saved_again(family, tmp_path):
    checkpoint = random_flow_checkpoint(family)
    concepts, tensors = loaded(tmp_path, LAYERS[family])
    check_concepts(concepts, checkpoint.clip)
    ours = prediction(checkpoint, concepts.concepts[0].phrase)
    assert mismatch(prediction(checkpoint, ["a bag"]), ours) > 1e-3
    saved = save_concepts(concepts, "set", [tmp_path / "sets"], (), [tmp_path / "loras"])
    assert (
        load_concepts(tmp_path / "sets/set").concepts[0].identity == concepts.concepts[0].identity
    )
    for file in (tensors, load_file(saved.loras["theirs"])):
        model, _ = comfy.sd.load_lora_for_models(checkpoint.model, None, file, 1, 0)
        assert mismatch(prediction(checkpoint._replace(model=model), ["a bag"]), ours) < 1e-5


def test_a_part_of_a_fused_layer_has_its_own_row_norms_to_be_trained_further(data):
    backend = backend_for(*random_flow_checkpoint("Z-Image"), 64)
    with backend.loaded_as(True, Plan(1)):
        whole = backend.row_norms("lora_unet_layers_0_attention_qkv")
        assert backend.row_norms("diffusion_model.layers.0.attention.to_k").equal(whole[256:512])


def test_it_merges_with_a_flow_models_set_and_is_refused_where_it_does_not_fit(demo, tmp_path):
    concepts, _ = loaded(tmp_path, LAYERS["Flux.1"])
    own = ConceptSet.without_pictures("Flux.1", Concept("c1", {}))
    assert merge(concepts, own).family == merge(own, concepts).family == "Flux.1"
    with pytest.raises(UserError, match="for a flow model, but the model is SD1"):
        check_concepts(concepts, demo.clip)
    with pytest.raises(UserError, match="The model has no layer"):
        prediction(random_flow_checkpoint("Z-Image"), concepts.concepts[0].phrase)
    with pytest.raises(UserError, match="a text encoder other than CLIP, in lora_te3_encoder"):
        loaded(tmp_path, LAYERS["Flux.1"] | {"lora_te3_encoder_block_0": (2, 2)})
