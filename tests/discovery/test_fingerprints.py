"""Models that would train differently have different fingerprints, and no others do."""

import subprocess
import sys
from functools import partial

import comfy.sd
import pytest
import torch
from patches import node, patched, random_lora

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.fingerprints import fingerprint_of
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.stock import generate
from concept_discovery.demo.to_diffusers import to_diffusers


def test_a_fingerprint_follows_the_loras_and_not_the_state_of_memory():
    """A snapshot is found by it, so it must outlast a restart of the server."""
    model, clip, vae = random_checkpoint("SD1")

    def backend(seed=0, strengths=(0.7, 0.7)):
        both = comfy.sd.load_lora_for_models(model, clip, random_lora(seed), *strengths)
        return ComfyBackend(*both, vae, 64)

    first = backend().fingerprint()
    with torch.inference_mode():  # no SD1 checkpoint holds this weight
        clip.cond_stage_model.clip_l.transformer.text_projection.weight.add_(1)
    again = backend()
    with again.loaded(gradients=True):
        assert again.fingerprint() == first
    others = backend(seed=1), backend(strengths=(0.7, 0.6)), backend(strengths=(0.6, 0.7))
    assert first not in {each.fingerprint() for each in others}


class Scale:
    def __init__(self, factor, patcher):
        self.factor, self.patcher = factor, patcher

    def __call__(self, hidden, _options):
        return hidden * self.factor


def variants(model, other):
    """Patches of every kind that the host has, each with two values."""
    key = "diffusion_model.out.2.weight"
    for x in (0.5, 0.75):
        yield node("freelunch.FreeU_V2", model, 1.3, 1.4, x, 0.2)
        yield node("tomesd.TomePatchModel", model, x)
        yield node("model_merging.ModelMergeSimple", model, other, x)
        yield node("model_advanced.ModelSamplingContinuousEDM", model, "edm", 80 * x, 0.002)
        yield patched(model, "set_model_attn2_output_patch", Scale(x, model))
        yield patched(model, "set_model_attn1_output_patch", Scale(x, model))
        yield patched(model, "set_model_attn2_output_patch", Scale(torch.tensor(x), model))
        yield patched(model, "add_weight_wrapper", key, partial(torch.mul, other=x))
        yield patched(model, "add_object_patch", "diffusion_model.out.1", torch.nn.ELU(x))
    for kind in ("v_prediction", "lcm", "x0"):
        yield node("model_advanced.ModelSamplingDiscrete", model, kind, False)
    yield node("model_advanced.ModelSamplingDiscrete", model, "v_prediction", True)
    yield node("model_advanced.ModelSamplingContinuousEDM", model, "edm_playground_v2.5", 40, 0.002)
    yield patched(model, "set_model_compute_dtype", torch.bfloat16)


def test_every_patch_counts_with_its_values_and_a_model_that_is_built_again_is_the_same():
    def fingerprints():
        (model, clip, vae), other = random_checkpoint("SD1"), random_checkpoint("SD1").model
        skipping = clip.clone()
        skipping.clip_layer(-2)
        models = [model, *variants(model, other)]
        backends = [ComfyBackend(each, clip, vae, 64) for each in models]
        backends += [ComfyBackend(model, skipping, vae, 64), ComfyBackend(model, clip, vae, 72)]
        backends.append(ComfyBackend(*random_checkpoint("SD1", dtype=torch.float16), 64))
        return [each.fingerprint() for each in backends]

    first = fingerprints()
    assert len(set(first)) == len(first)
    assert fingerprints() == first


def test_sampling_with_this_model_or_a_clone_leaves_its_fingerprint(demo):
    scaled = demo._replace(
        model=patched(demo.model, "set_model_attn2_output_patch", Scale(2, demo.model))
    )
    sibling = node(
        "model_advanced.ModelSamplingContinuousEDM", demo.model, "edm_playground_v2.5", 80, 0.1
    )
    before = ComfyBackend(*scaled).fingerprint()
    for used in (scaled, demo._replace(model=sibling), demo):
        generate(used, "a bag", steps=1)
        assert ComfyBackend(*scaled).fingerprint() == before


@pytest.mark.parametrize("library", ["comfy", "diffusers"])
@pytest.mark.parametrize("name", ["token_embedding", "text_projection"])
def test_one_changed_value_in_sdxls_second_encoder_counts(library, name):
    checkpoint = random_checkpoint("SDXL")

    def fingerprint():
        if library == "comfy":
            return ComfyBackend(*checkpoint, 64).fingerprint()
        return DiffusersBackend(to_diffusers(checkpoint)).fingerprint()

    before = fingerprint()
    assert fingerprint() == before
    weights = checkpoint.clip.cond_stage_model.clip_g.named_parameters()
    with torch.inference_mode():
        next(weight for key, weight in weights if name in key)[7, 3] += 0.1
    assert fingerprint() != before


def test_a_closure_hashes_alike_in_another_process():
    code = "(lambda names, x: lambda: (names, x, x in {'a', 'b', 'c'}))({'p', 'q', 'r'}, object())"
    script = f"from {fingerprint_of.__module__} import *; print(fingerprint_of([{code}]))"
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    assert printed.strip() == fingerprint_of([eval(code)])
