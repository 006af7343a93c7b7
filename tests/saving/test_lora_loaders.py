"""A saved LoRA does in the stock Load LoRA and in diffusers what the hooks do, and the reverse."""

import logging
from functools import cache

import comfy.model_management
import nodes
import peft
import pytest
import torch
from diffusers.utils.state_dict_utils import StateDictType, convert_state_dict_to_diffusers
from safetensors.torch import save_file

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.comfy.folders import embedding_roots, lora_roots
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.lora_hooks import weight_shape
from concept_discovery.backends.lora_names import weighted_layers
from concept_discovery.backends.memory import Plan
from concept_discovery.demo.families import random_checkpoint, unfilled_checkpoint
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.formats.lora_keys import family_of, in_family, kohya_name
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.diffusion.lora import Factors, Lora
from concept_discovery.nodes.discovery import LoadConcepts

FAMILIES = ["SD1", "SD2", "SDXL"]
PEFT = StateDictType.PEFT
checkpoint_of = cache(random_checkpoint)


def first_names(backend):
    layers = backend.lora_layers()
    return {name: layer for layer, name in {v: k for k, v in reversed(layers.items())}.items()}


def random_lora(layers, rank=2):
    random = torch.Generator().manual_seed(0)

    def factors(outputs, *inputs):
        down = torch.randn(rank, *inputs, generator=random) / torch.Size(inputs).numel() ** 0.5
        return Factors(down.half(), torch.randn(outputs, rank, generator=random).half() / 8)

    return Lora({name: factors(*weight_shape(layer)) for name, layer in layers.items()})


def prediction(backend, *phrase):
    noisy = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    with backend.loaded(gradients=False):
        text = backend.encode_prompts([("a photo of a ", *phrase)])
        sigma = backend.sigmas[500:501].to(backend.device)
        return backend.predict_noise(noisy.to(backend.device), sigma, text).cpu()


def by_stock_loader(checkpoint, name, caplog, strength=1.0):
    with caplog.at_level(logging.WARNING), torch.inference_mode():
        model, clip = nodes.LoraLoader().load_lora(*checkpoint[:2], name, strength, strength)
    assert not caplog.messages
    return ComfyBackend(model, clip, checkpoint.vae, 64)


def assert_close(first, second):
    torch.testing.assert_close(first, second, atol=2e-4, rtol=0)


@pytest.fixture(autouse=True)
def host(force_plan, data):
    force_plan(Plan(1))
    yield
    comfy.model_management.unload_all_models()  # which takes a loader's patches off the weights


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_lora_on_every_layer_predicts_the_same_everywhere(family, caplog):
    checkpoint = checkpoint_of(family)
    backend, pipeline = ComfyBackend(*checkpoint, 64), to_diffusers(checkpoint)
    lora = random_lora(first_names(DiffusersBackend(pipeline)))
    concepts = ConceptSet.without_pictures(family, Concept("c1", {}, lora=lora, trigger="bag"))
    saved = save_concepts(concepts, f"all_{family}", embedding_roots()[:1], (), lora_roots())
    path, hooked = saved.loras["c1"], prediction(backend, "bag", lora)
    assert (hooked - prediction(backend, "bag")).abs().max() > 0.05
    assert_close(prediction(DiffusersBackend(pipeline), "bag", lora), hooked)

    name = str(path.relative_to(lora_roots()[0]))
    assert_close(prediction(by_stock_loader(checkpoint, name, caplog), "bag"), hooked)
    pipeline.load_lora_weights(str(path))
    assert_close(prediction(DiffusersBackend(pipeline), "bag"), hooked)


@pytest.mark.parametrize("family", FAMILIES)
def test_at_real_size_both_backends_have_kohyas_names(family):
    checkpoint = unfilled_checkpoint(family, size="real")
    backends = ComfyBackend(*checkpoint), DiffusersBackend(to_diffusers(checkpoint))
    ours, theirs = (
        [
            (name, weight_shape(layer))
            for name, layer in each.lora_layers().items()
            # diffusers has neither SD2's last text layer, nor the projections that nothing reads.
            if not ("layers_23" in name and family == "SD2") and "text_projection" not in name
        ]
        for each in backends
    )
    assert ours == theirs
    names = first_names(backends[0])
    unet, text = (
        ("input_blocks_4_1", "te1") if family == "SDXL" else ("down_blocks_1_attentions_0", "te")
    )
    assert f"lora_unet_{unet}_transformer_blocks_0_attn2_to_out_0" in names
    assert f"lora_{text}_text_model_encoder_layers_0_mlp_fc1" in names
    assert all(in_family(kohya_name(name), family) == name for name in names)

    shapes = {
        name: Factors(torch.empty(0, *weight_shape(v)[1:]), None) for name, v in names.items()
    }
    denoiser = {name: each for name, each in shapes.items() if name.startswith("lora_unet")}
    wrong = "SD2" if family == "SD1" else "SD1"
    assert family_of(shapes, wrong) == family_of(denoiser, wrong) == family


@pytest.mark.parametrize("spelling", ["lora_unet_{joined}", "diffusion_model.{path}"])
def test_a_locon_with_alphas_and_a_strength_does_what_the_stock_loader_does(spelling, caplog):
    checkpoint, tensors = checkpoint_of("SD1"), {}
    layers = weighted_layers(checkpoint.model.model.diffusion_model)
    for n, (path, (down, up)) in enumerate(random_lora(dict(layers)).layers.items()):
        key = spelling.format(path=path, joined=path.replace(".", "_"))
        if down.shape[2:] == (3, 3) and n % 2:
            tensors[f"{key}.lora_mid.weight"], down = down[:, :2].clone(), down[..., :1, :1]
        tensors[f"{key}.lora_down.weight"] = down.bfloat16().contiguous()
        tensors[f"{key}.lora_up.weight"] = up[..., None, None] if down.ndim == 4 else up
        tensors[f"{key}.alpha"] = torch.tensor(n % 3 + 1)
    lora_roots()[0].mkdir(parents=True, exist_ok=True)
    save_file(tensors, lora_roots()[0] / (name := f"locon {len(spelling)}.safetensors"))
    (concept,) = LoadConcepts.execute(f"lora:{name}", "bag", 0.7).args[0].concepts
    stock = prediction(by_stock_loader(checkpoint, name, caplog, 0.7), "bag")
    assert_close(prediction(ComfyBackend(*checkpoint, 64), *concept.phrase), stock)


@pytest.mark.parametrize("saver", ["diffusers", "peft"])
def test_a_lora_that_peft_trained_keeps_its_alphas(saver, tmp_path):
    checkpoint = checkpoint_of("SDXL")
    pipeline = to_diffusers(checkpoint)

    def config(*layers, **more):
        return peft.LoraConfig(
            r=4, lora_alpha=1, target_modules=layers, init_lora_weights=False, **more
        )

    torch.manual_seed(0)
    unet = config("to_q", "to_out.0", "conv1", alpha_pattern={"attn2.to_q": 3}, use_rslora=True)
    if saver == "peft":
        peft.get_peft_model(pipeline.unet, unet).save_pretrained(tmp_path)
    else:
        networks = {"unet": unet, "text_encoder": config("fc1"), "text_encoder_2": config("q_proj")}
        options = {}
        for name, own in networks.items():
            (network := getattr(pipeline, name)).add_adapter(own)
            trained = peft.get_peft_model_state_dict(network)
            options[f"{name}_lora_layers"] = convert_state_dict_to_diffusers(trained, PEFT)
            options[f"{name}_lora_adapter_metadata"] = own.to_dict()
        pipeline.save_lora_weights(tmp_path, **options)
    (path,) = tmp_path.glob("*.safetensors")
    (concept,) = load_concepts(path, "bag").concepts
    backend = ComfyBackend(*checkpoint, 64)
    theirs = prediction(DiffusersBackend(pipeline), "bag")
    assert (theirs - prediction(backend, "bag")).abs().max() > 0.01
    assert_close(prediction(backend, *concept.phrase), theirs)
