"""The same weights in ComfyUI and in diffusers give the same numbers, on every family."""

from functools import cache

import comfy.sd
import pytest
import torch
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete
from patches import random_lora
from safetensors.torch import load_file, save_file

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.diffusers.pipelines import load_pipeline
from concept_discovery.benchmarks._steps import random_concepts, random_trainer
from concept_discovery.benchmarks.agreement import disagreement, measure
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.stock import encode_text
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.formats.library import save_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.errors import UserError

MODELS = [("SD1", False), ("SD2", False), ("SD2", True), ("SDXL", False)]
FAMILIES = ["SD1", "SD2", "SDXL"]


@cache
def both(family, v_prediction=False):
    checkpoint = random_checkpoint(family, v_prediction=v_prediction)
    return checkpoint, to_diffusers(checkpoint)


def assert_agree(ours, theirs):
    gaps = disagreement(measure(ours), measure(theirs))
    assert max(gaps.values()) < 1e-3, gaps


@pytest.mark.parametrize(("family", "v_prediction"), MODELS)
def test_conditioning_loss_and_gradient_agree(family, v_prediction):
    checkpoint, pipeline = both(family, v_prediction)
    theirs = DiffusersBackend(pipeline)
    assert theirs.family == family
    assert_agree(ComfyBackend(*checkpoint, 64), theirs)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_loras_gradient_agrees_layer_by_layer(family):
    def gradients(backend):
        with backend.loaded(gradients=True):
            trainer = random_trainer(backend, concepts=1, learn="lora")
            trainer.set_gradients(trainer.draw(trainer.recipe, "agreement"))
            (learner,) = trainer.learners
            lora = learner.factors.lora(learner.factors.value.grad, backend.device)
        return {name: factors.up for name, factors in lora.layers.items()}

    checkpoint, pipeline = both(family)
    ours, theirs = gradients(ComfyBackend(*checkpoint, 64)), gradients(DiffusersBackend(pipeline))
    assert ours.keys() == theirs.keys()
    assert max(disagreement(ours, theirs).values()) < 1e-3


@pytest.mark.parametrize(("family", "skip"), [("SD1", 2), ("SD2", 3), ("SDXL", 3)])
def test_clip_skip_counts_the_same_and_takes_effect(family, skip):
    (model, clip, vae), pipeline = both(family)
    skipping = clip.clone()
    skipping.clip_layer(-skip)
    ours = ComfyBackend(model, skipping, vae, 64)
    assert_agree(ours, DiffusersBackend(pipeline, clip_skip=skip))
    assert disagreement(measure(ours), measure(ComfyBackend(model, clip, vae, 64)))["text"] > 0.01


def test_the_layer_that_diffusers_leaves_out_of_sd2_is_refused():
    with pytest.raises(UserError, match="from 2 to 3"):
        DiffusersBackend(both("SD2")[1], clip_skip=1)


def test_a_sampling_node_sets_the_target_at_a_size_that_does_not_halve_evenly():
    (model, clip, vae), _ = both("SD2")
    (patched,) = ModelSamplingDiscrete().patch(model, "v_prediction", zsnr=True)
    pipeline = to_diffusers(both("SD2", True)[0])
    pipeline.scheduler.register_to_config(rescale_betas_zero_snr=True, _use_default_values=[])
    assert_agree(ComfyBackend(patched, clip, vae, 72), DiffusersBackend(pipeline, resolution=72))


def test_a_lora_is_trained_through_in_both(tmp_path):
    (checkpoint, pipeline), lora = both("SD1"), random_lora()
    save_file(lora, tmp_path / "lora.safetensors")
    pipeline.save_pretrained(tmp_path / "model")
    plain = measure(ComfyBackend(*checkpoint, 64))

    model, clip = comfy.sd.load_lora_for_models(checkpoint.model, checkpoint.clip, lora, 0.7, 0.7)
    ours = ComfyBackend(model, clip, checkpoint.vae, 64)
    loras = [(str(tmp_path / "lora.safetensors"), 0.7)]
    assert_agree(
        ours, DiffusersBackend(load_pipeline(str(tmp_path / "model"), torch.float32, loras))
    )
    assert disagreement(measure(ours), plain)["gradient"] > 0.05
    assert max(disagreement(measure(ComfyBackend(*checkpoint, 64)), plain).values()) == 0


def test_pictures_are_encoded_and_decoded_alike():
    checkpoint, pipeline = both("SDXL")
    ours, theirs = ComfyBackend(*checkpoint, 64), DiffusersBackend(pipeline)
    pictures = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    latents = ours.encode_pictures(pictures)
    torch.testing.assert_close(latents, theirs.encode_pictures(pictures), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        ours.decode_latents(latents), theirs.decode_latents(latents), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_reads_as_trained_in_the_stock_encoder_and_in_diffusers(family, data):
    checkpoint, _ = both(family)
    backend = ComfyBackend(*checkpoint, 64)
    vectors = random_concepts(backend, 1, vectors=2)[0]
    concepts = ConceptSet.without_pictures(family, Concept("c1", vectors))
    saved = save_concepts(concepts, "export", [data / "models" / "embeddings"])
    with backend.loaded(gradients=False):
        trained = backend.encode_prompts([("a photo of a ", vectors, " at dusk")])[
            "c_crossattn"
        ].cpu()

    stock = encode_text(checkpoint, f"a photo of a embedding:{saved.embeddings['c1']} at dusk")
    torch.testing.assert_close(stock[0][0], trained, atol=1e-5, rtol=0)

    pipeline = to_diffusers(checkpoint)
    if family == "SDXL":
        tensors = load_file(saved.files[0])
        for key, suffix in {"clip_l": "", "clip_g": "_2"}.items():
            parts = {
                part: getattr(pipeline, part + suffix) for part in ("text_encoder", "tokenizer")
            }
            pipeline.load_textual_inversion(tensors[key], token="<it>", **parts)
    else:
        pipeline.load_textual_inversion(str(saved.files[0]), token="<it>")
    theirs, *_ = pipeline.encode_prompt(
        "a photo of a <it> at dusk",
        device="cpu",
        num_images_per_prompt=1,
        do_classifier_free_guidance=False,
    )
    torch.testing.assert_close(theirs, trained, atol=1e-4, rtol=0)
