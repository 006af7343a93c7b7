"""Discovery, the classifier and the maps on flow models, and what is refused."""

from dataclasses import replace

import comfy.model_management
import comfy.model_patcher
import comfy.supported_models
import pytest
import torch
from flow_steps import gradient_of, mismatch
from patches import node
from second_device import CPU, DEVICE, pretend_only, second_device

from concept_discovery.backends.comfy.choosing import backend_for
from concept_discovery.backends.comfy.families import check_concepts, family_of, text_family
from concept_discovery.backends.comfy.jobs import JobGraph
from concept_discovery.backends.memory import MIB, WORKSPACE, Plan
from concept_discovery.backends.resident import Resident
from concept_discovery.backends.weights import weight_bytes
from concept_discovery.demo.flow_families import (
    BUILDS,
    in_host,
    random_flow_checkpoint,
    unfilled_flow_model,
)
from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.kernels.concepts.analysis.maps import MapSettings, concept_maps
from concept_discovery.kernels.concepts.classification.classifier import classify
from concept_discovery.kernels.concepts.classification.settings import ClassifierSettings
from concept_discovery.kernels.concepts.discovery.discover import discover
from concept_discovery.kernels.concepts.discovery.settings import Settings
from concept_discovery.kernels.diffusion.backend import Sampling
from concept_discovery.kernels.diffusion.denoiser import sigma_at
from concept_discovery.kernels.diffusion.noise import TRAINING
from concept_discovery.kernels.errors import UserError
from concept_discovery.networks.extractors import load_extractor
from concept_discovery.nodes import showing

PICTURES = [
    torch.rand(3, 64, width, generator=torch.Generator().manual_seed(seed))
    for seed, width in enumerate([64, 64, 160])
]


def run(backend, start=None, observe=lambda _: None, **changes):
    options = {"num_concepts": 2, "steps": 2, "samples": 0, "templates": ("a {}", "a fine {}")}
    features = lambda: Resident(load_extractor("pixels"))  # noqa: E731
    with torch.inference_mode():  # as a node is run
        settings = Settings(**options | changes)
        return discover(backend, PICTURES, settings, features, start=start, observe=observe)


def no_work(_progress):
    pytest.fail("work began")


@pytest.fixture(scope="module")
def z_image(data):
    return random_flow_checkpoint("Z-Image")


@pytest.fixture(scope="module")
def found(z_image):
    return run(backend_for(*z_image, 64)).concepts


def test_every_family_learns_loras_that_classify_and_locate(family):
    backend = backend_for(*random_flow_checkpoint(family), 64)
    discovery = run(backend, samples=1, sample_steps=2)
    concepts = discovery.concepts
    assert concepts.family == backend.family and concepts.family.startswith(family)
    assert discovery.losses[-1][1] < discovery.losses[0][1]
    assert discovery.samples.float().std() > 1
    for concept in concepts.concepts:
        assert not concept.vectors and all(up.any() for _, up in concept.lora.layers.values())
    (prediction,) = classify(
        backend, concepts, PICTURES[2:], ClassifierSettings(max_draws=3)
    ).predictions
    assert sum(prediction.weights) == pytest.approx(1)
    (maps,) = concept_maps(backend, concepts, PICTURES[2:], MapSettings("denoising", steps=1))
    assert len(maps) == 2 and maps.shape[2] > 2 * maps.shape[1] and maps.max() == 1


def test_the_trigger_is_the_word_that_the_loss_prefers(z_image):
    """Each of two words goes to one concept, and the prompts are encoded in one visit."""
    backend, visits = backend_for(*z_image, 64), []
    add = backend._prompts.add
    backend._prompts.add = lambda texts: (visits.append(texts), add(texts))
    concepts = run(backend, words=("bag", "ankle boot")).concepts.concepts
    assert {concept.trigger for concept in concepts} == {"bag", "ankle boot"}
    assert visits[1] == ["a ankle boot", "a bag", "a object"] and len(visits) == 3


def test_a_set_keeps_its_base_model_and_a_wrong_one_is_named(found, demo, tmp_path):
    save_concepts(found, "set", [tmp_path])
    loaded = load_concepts(tmp_path / "set")
    assert loaded.family == "Z-Image"
    assert [c.identity for c in loaded.concepts] == [c.identity for c in found.concepts]
    for name, other in {"Flux.1": random_flow_checkpoint("Flux.1"), "SD1": demo}.items():
        message = f"are for Z-Image, but the model is {name}. Load Z-Image"
        with pytest.raises(UserError, match=message):
            run(backend_for(*other, 64), start=loaded, observe=no_work)
        with pytest.raises(UserError, match=message):
            check_concepts(loaded, other.clip)


def test_the_model_and_its_clip_tell_the_same_family(family):
    model, clip, _ = random_flow_checkpoint(family)
    assert (
        family_of(model) == text_family(clip) == family_of(unfilled_flow_model(family, size="real"))
    )


@pytest.mark.parametrize("asked", [{"learn": "embedding"}, {"learn": "both"}, {"method": "paper"}])
def test_an_embedding_is_refused_before_any_work(z_image, asked):
    with pytest.raises(UserError, match="Z-Image takes no embeddings"):
        run(backend_for(*z_image, 64), observe=no_work, **asked)


def test_attention_maps_are_refused_with_the_methods_that_work(z_image, found):
    with pytest.raises(UserError, match="regions or denoising"):
        concept_maps(
            backend_for(*z_image, 64), found, PICTURES, MapSettings("attention"), None, no_work
        )


def test_parts_of_other_models_are_named(z_image, demo):
    model, clip, vae = z_image
    with pytest.raises(UserError, match=r"CLIP is SD1's. Load qwen3_4b with the type lumina2"):
        backend_for(model, demo.clip, vae)
    with pytest.raises(UserError, match="VAE is not one for Z-Image"):
        backend_for(model, clip, demo.vae)
    with pytest.raises(UserError, match="multiple of 16"):
        backend_for(*z_image, 72)
    real = backend_for(unfilled_flow_model("Z-Image", size="real"), clip, vae)
    with pytest.raises(UserError, match="CLIP is 32 wide where it reads 2560"):
        real.remember([["a"]])


def model_of(kind, sizes):
    config = kind(sizes)
    config.set_inference_dtype(torch.float32, None)
    return comfy.model_patcher.ModelPatcher(config.get_model({}), CPU, CPU)


def from_file(model, name):
    """As newer hosts' loaders leave it."""
    model = model.clone()
    model.cached_patcher_init = None, (f"/models/edit/base/{name}.safetensors", {})
    return model


def test_models_for_video_and_for_editing_are_refused(z_image):
    flux = unfilled_flow_model("Flux.1").model.model_config.unet_config
    wan = {"image_model": "wan2.1", "model_type": "t2v", "dim": 32, "num_layers": 1, "num_heads": 1}
    for message, model in {
        "WAN21_T2V, for video": model_of(comfy.supported_models.WAN21_T2V, wan),
        "FluxInpaint for inpainting or editing": model_of(
            comfy.supported_models.FluxInpaint, flux | {"in_channels": 96}
        ),
        "QwenImage for editing, going by its file's name": from_file(
            unfilled_flow_model("Qwen-Image"), "qwen_image_edit_2509_fp8"
        ),
    }.items():
        with pytest.raises(UserError, match=rf"\({message}\) is not supported"):
            backend_for(model, *z_image[1:])
    with pytest.raises(UserError, match="for editing"):
        backend_for(from_file(z_image.model, "qwenImageEditFp8_v10"), *z_image[1:])


def test_a_flow_model_that_is_not_listed_trains_by_the_same_route(z_image):
    sizes = BUILDS["Z-Image"].denoiser | BUILDS["Z-Image"].tiny
    model = model_of(comfy.supported_models.Lumina2, sizes)
    with torch.inference_mode():
        model.model.load_state_dict(z_image.model.model.state_dict())
    assert run(backend_for(model, *z_image[1:], 64)).concepts.family == "Lumina2"


@pytest.mark.parametrize(
    ("kind", "file", "sampling"),
    [
        ("Z-Image", "z_image_bf16", Sampling(25, 4)),
        ("Z-Image", "Z-Image-Turbo_fp8", Sampling(8, 1)),
        ("Z-Image", "z_image_de_turbo_v1_bf16", Sampling(25, 4)),
        ("Flux.1", "flux1-dev", Sampling(20, 3.5, embedded=True)),
        ("Flux.2 Klein", "flux-2-klein-4b", Sampling(4, 1)),
        ("Flux.2 Klein", "flux-2-klein-base-4b", Sampling(20, 5)),
    ],
)
def test_samples_suit_the_model(kind, file, sampling, data):
    if not in_host(kind):
        pytest.skip(f"This host has no {kind}")
    model, *parts = random_flow_checkpoint(kind)
    own = backend_for(from_file(model, file), *parts).sampling
    assert own == sampling
    assert Settings(sample_cfg=2).sampling(own) == replace(sampling, cfg=2)


def test_a_distilled_model_is_warned_of_on_the_node_from_the_start(z_image, found, monkeypatch):
    turbo = from_file(z_image.model, "z_image_turbo_bf16")
    job = JobGraph("job", {"1": {"class_type": "DiscoverConcepts", "inputs": {}}})
    monkeypatch.setattr(showing, "running_node", lambda: (job, "1"))
    warning = backend_for(turbo, *z_image[1:]).training_warning
    with showing.showing_training(no_work, warning):
        assert "distilled" in showing.shown_summary(job.key("1"))["summary"]["problem"]
        showing.show_cards(found, warning)
    assert showing.shown(job.key("1")).keys() == {"cards", "summary"}

    turbo.add_patches({"diffusion_model.x_embedder.bias": (torch.ones(256),)})  # as an adapter does
    assert not any(
        backend_for(own, *z_image[1:]).training_warning for own in (turbo, z_image.model)
    )


@pytest.mark.parametrize("shift", [1.0, 3.0, 7.0])
def test_noise_levels_follow_the_models_own_shift(z_image, shift):
    model = node("model_advanced.ModelSamplingAuraFlow", z_image.model, shift)
    sigmas = sigma_at(backend_for(model, *z_image[1:]), TRAINING.at(torch.tensor([0, 0.5, 1])))
    shares = torch.tensor([0.15, 0.55, 0.95])
    torch.testing.assert_close(sigmas, shift * shares / (1 - shares), rtol=0.03, atol=0)


def places_of(network):
    return {weight.device for weight in network.parameters()}


@pretend_only
def test_the_text_encoder_and_the_denoiser_are_never_on_the_device_together_in_training(found):
    seen = set()

    def note(*_):
        if not torch.is_inference_mode_enabled():
            seen.add((*places_of(backend.denoiser), *places_of(backend.text_encoder)))

    with second_device():
        backend = backend_for(*random_flow_checkpoint("Z-Image"), 64)
        with backend.denoiser.register_forward_pre_hook(note):
            there = run(backend).concepts
    assert seen == {(DEVICE, CPU)}
    for ours, theirs in zip(there.concepts, found.concepts, strict=True):
        ups = (
            torch.cat([up.flatten() for _, up in c.lora.layers.values()]) for c in (ours, theirs)
        )
        assert mismatch(*(each.float() for each in ups)) < 0.01


@pretend_only
def test_a_denoiser_that_does_not_fit_is_streamed_with_its_patches(monkeypatch, data):
    def patched():
        model, *parts = random_flow_checkpoint("Z-Image")
        weights = {k: v for k, v in model.model.state_dict().items() if "feed_forward" in k}
        with torch.inference_mode():
            assert model.add_patches({k: (0.5 * v.flip(0).cpu(),) for k, v in weights.items()})
        return backend_for(model, *parts, 64)

    expected = gradient_of(patched())
    with second_device():
        backend = patched()
        weights = weight_bytes(backend.denoiser)
        monkeypatch.setattr(backend, "available_memory", lambda: WORKSPACE + weights)
        with backend.loaded(gradients=True):
            there = sum(w.nbytes for w in backend.denoiser.parameters() if w.device == DEVICE)
            plan = backend.plan
        assert replace(plan, streamed=0) == Plan(1, checkpointing=True, text_on_cpu=True)
        assert MIB < there <= weights - plan.streamed < weights
        assert mismatch(gradient_of(backend), expected) < 1e-4
        assert places_of(backend.denoiser) == {CPU}
