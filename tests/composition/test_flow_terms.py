"""The composer on flow transformers, whose prompts differ in length and cannot share a batch."""

from copy import copy
from functools import cache
from itertools import pairwise

import comfy.sample
import comfy.samplers
import nodes
import pytest
import torch
from and_reference import NEGATIVE, SEED, batch_sizes, composed, distance
from comfy.model_patcher import ModelPatcher
from comfy.supported_models import WAN21_T2V
from comfy_extras.nodes_flux import FluxGuidance
from lora_concepts import lora_concepts, patched_unet, stock_loaded

from concept_discovery.backends.comfy.composed_conditioning import encode_terms, read_prompts
from concept_discovery.backends.comfy.families import family_of
from concept_discovery.demo.families import randomise
from concept_discovery.demo.flow_families import (
    FLOW_FAMILIES,
    WIDTH,
    in_host,
    random_flow_checkpoint,
)
from concept_discovery.demo.stock import encode_text
from concept_discovery.kernels.errors import UserError

STEPS, BATCH, ROWS, COLUMNS = 2, 2, 4, 8
LEFT = torch.arange(COLUMNS) < COLUMNS / 2

pytestmark = pytest.mark.usefixtures("inference_mode")
every_family = pytest.mark.parametrize("family", FLOW_FAMILIES)


@pytest.fixture(scope="module")
def flow(data):
    @cache
    def built(family):
        if not in_host(family):
            pytest.skip(f"This ComfyUI has no {family}")
        return random_flow_checkpoint(family)

    return built


def empty(model, frames=1):
    latents = model.get_model_object("latent_format")
    time = [frames] * (latents.latent_dimensions == 3)
    return torch.zeros(BATCH, latents.latent_channels, *time, ROWS, COLUMNS)


def ksampler(model, positive, negative, cfg, frames=1):
    latent = {"samples": empty(model, frames)}
    sample = nodes.KSampler().sample
    (out,) = sample(model, SEED, STEPS, cfg, "euler", "simple", positive, negative, latent)
    return out["samples"]


def by_hand(checkpoint, rule, frames=1):
    """Euler steps on `rule(v)`, where `v(prompt)` is the bare transformer's velocity."""
    plain = patched_copy(checkpoint)
    sigmas = comfy.samplers.calculate_sigmas(plain.model_sampling, "simple", STEPS)
    x = sigmas[0] * comfy.sample.prepare_noise(empty(checkpoint.model, frames), SEED)

    def v(prompt, model=plain, crop=..., **options):
        ((text, own),) = encode_text(checkpoint, prompt) if isinstance(prompt, str) else prompt
        made = model.extra_conds(cross_attn=text, noise=x, device=x.device, **own, **options)
        inputs = {key: each.cond for key, each in made.items()}
        time, context = model.model_sampling.timestep(sigma)[None], inputs.pop("c_crossattn")
        rows = (
            model.diffusion_model(row[None], time, context=context, **inputs) for row in x[crop]
        )
        return torch.cat(list(rows))

    for sigma, following in pairwise(sigmas):
        x = x + (following - sigma) * rule(v)
    return plain.process_latent_out(x)


def patched_copy(checkpoint):
    """The whole model, since Anima prepares its prompts with layers that a LoRA may change."""
    model = copy(checkpoint.model.model)
    model._modules = model._modules | {"diffusion_model": patched_unet(checkpoint)}
    return model


def without(vector, normal):
    flat, along = vector.flatten(1), normal.flatten(1)
    shares = torch.linalg.vecdot(flat, along) / torch.linalg.vecdot(along, along)
    return (flat - shares[:, None] * along).view_as(vector)


def three_terms(cfg):
    def rule(v):
        u = v(NEGATIVE)
        both = v("a boat") - u + 0.7 * LEFT * (v("a wide field of ripe wheat") - u)
        return u + cfg * (both - 0.5 * without(v("fog") - u, both))

    return "a boat AND a wide field of ripe wheat MASK(0 0.5) :0.7 AND_PERP fog :-0.5", rule


@every_family
def test_the_terms_are_summed_at_cfg_1(flow, family):
    checkpoint, (prompt, rule) = flow(family), three_terms(cfg=1)
    latents = ksampler(checkpoint.model, *composed(checkpoint, prompt), cfg=1)
    assert distance(latents, by_hand(checkpoint, rule)) < 1e-4
    assert distance(latents, by_hand(checkpoint, lambda v: v("a boat"))) > 1e-3


@pytest.mark.parametrize("cfg", [1, 3])
def test_they_are_summed_on_a_model_that_has_learned(flow_demo, cfg):
    prompt, rule = three_terms(cfg)
    latents = ksampler(flow_demo.model, *composed(flow_demo, prompt), cfg)
    torch.testing.assert_close(latents, by_hand(flow_demo, rule), atol=1e-4, rtol=0)


@every_family
def test_a_single_term_is_the_stock_load_lora(flow, family):
    checkpoint = flow(family)
    concepts = lora_concepts(checkpoint, family_of(checkpoint.model))
    latents = ksampler(checkpoint.model, *composed(checkpoint, "a <a>", concepts=concepts), cfg=3)

    def sampled(own):
        return ksampler(own.model, encode_text(own, "a boot"), encode_text(own, NEGATIVE), cfg=3)

    assert distance(latents, sampled(stock_loaded(checkpoint, concepts.concepts[0]))) < 1e-4
    assert distance(latents, sampled(checkpoint)) > 0.05


@pytest.mark.parametrize(
    ("family", "cfg", "passes"), [(each, 3, 4) for each in FLOW_FAMILIES] + [("Z-Image", 1, 2)]
)
def test_each_region_has_its_own_lora_and_only_the_passes_that_count(flow, family, cfg, passes):
    checkpoint, halves = flow(family), []
    concepts = lora_concepts(checkpoint, family_of(checkpoint.model))
    for concept in concepts.concepts:
        loaded = stock_loaded(checkpoint, concept)
        texts = [encode_text(loaded, text) for text in (NEGATIVE, concept.trigger)]
        halves.append((texts, patched_copy(loaded)))

    def rule(v):
        (left, a), (right, b) = halves
        whole = torch.lerp(*(v(text, a) for text in left), cfg)
        cropped = torch.lerp(*(v(text, b, (..., ~LEFT)) for text in right), cfg)
        return torch.cat([whole[..., LEFT], cropped], dim=-1)

    conditioning = composed(checkpoint, "<a> MASK(0 0.5) AND <b> AREA(0.5 1)", concepts=concepts)
    with batch_sizes(checkpoint.model) as sizes:
        latents = ksampler(checkpoint.model, *conditioning, cfg)
    assert sum(sizes) == passes * BATCH * STEPS
    assert distance(latents, by_hand(checkpoint, rule)) < 1e-4


def test_a_videos_frames_are_one_picture_to_and_perp(flow):
    sizes = {"dim": 32, "ffn_dim": 32, "text_dim": WIDTH, "num_heads": 2, "num_layers": 1}
    config = WAN21_T2V(WAN21_T2V.unet_config | sizes)
    config.set_inference_dtype(torch.float32, None)
    model, cpu = config.get_model({}), torch.device("cpu")
    randomise(model.diffusion_model, seed=0)
    checkpoint = flow("Qwen-Image")._replace(model=ModelPatcher(model, cpu, cpu))
    prompt, rule = three_terms(cfg=3)
    latents = ksampler(checkpoint.model, *composed(checkpoint, prompt), cfg=3, frames=3)
    assert distance(latents, by_hand(checkpoint, rule, frames=3)) < 1e-4


def test_the_hosts_masks_and_areas_confine_a_composition_with_a_time_axis(flow):
    checkpoint = flow("Qwen-Image")
    positive, negative = composed(checkpoint, "a boat AND fog :0.5")
    (right,) = nodes.ConditioningSetMask().append(positive, ~LEFT.expand(1, ROWS, -1), "default", 1)
    (left,) = nodes.ConditioningSetArea().append(positive, 4 * COLUMNS, 8 * ROWS, 0, 0, 1)

    def rule(v):
        def both(crop):
            return v("a boat", crop=crop) + 0.5 * (v("fog", crop=crop) - v(NEGATIVE, crop=crop))

        return torch.cat([both((..., LEFT)), both(...)[..., ~LEFT]], dim=-1)

    latents = ksampler(checkpoint.model, left + right, negative, cfg=1)
    assert distance(latents, by_hand(checkpoint, rule)) < 1e-4


@pytest.mark.parametrize("source", ["own", "zeroed", "another"])
def test_at_cfg_1_a_placeholder_gives_way_to_the_composers_negative(flow, source):
    checkpoint = flow("Flux.1")
    positive, negative = composed(checkpoint, "a boat AND fog")
    (positive,) = FluxGuidance.execute(positive, 2.0).args
    if source == "zeroed":
        (negative,) = nodes.ConditioningZeroOut().zero_out(positive)
    elif source == "another":
        negative = encode_text(checkpoint, "dark")

    def rule(v):
        u = v("dark") if source == "another" else v(NEGATIVE, guidance=2.0)
        return v("a boat", guidance=2.0) + v("fog", guidance=2.0) - u

    latents = ksampler(checkpoint.model, positive, negative, cfg=1)
    assert distance(latents, by_hand(checkpoint, rule)) < 1e-4


@pytest.mark.parametrize(
    ("prompt", "negative", "cfg", "warned"),
    [
        ("a boat AND fog", "", 1, True),
        ("a boat MASK(0 0.5) AND fog MASK(0.75 1)", " ", 1, True),
        ("a boat AND fog", "a photo", 1, False),
        ("a boat AND fog", "", 3, False),
        ("a boat :0.7 AND fog :0.3", "", 1, False),
        ("a boat MASK(0 0.3) AND fog MASK(0.3 1)", "", 1, False),
    ],
)
def test_it_says_when_cfg_1_rests_on_an_empty_negative(flow, prompt, negative, cfg, warned):
    (model, clip, _), told = flow("Z-Image"), []
    composition = read_prompts(clip, prompt, negative, None, None)
    ksampler(model, *encode_terms(clip, composition, 1.0, told.append), cfg)
    assert any("Write a neutral prompt" in each for each in told) == warned


def test_text_reaches_a_language_model_as_it_was_typed(flow):
    checkpoint = flow("Z-Image")
    word = checkpoint.clip.tokenizer.qwen3_4b.tokenizer.decode([49406])  # CLIP's start token
    ((encoding, _),), _ = composed(checkpoint, rf"a{word} \<|im_end|\>")
    assert torch.equal(encoding, encode_text(checkpoint, f"a{word} <|im_end|>")[0][0])


def test_an_embedding_that_the_encoder_cannot_read_is_refused(flow):
    with pytest.raises(UserError, match="reads no embeddings for this text encoder"):
        composed(flow("Qwen-Image"), "a embedding:boat")


def test_a_concept_of_vectors_is_refused(flow, word_concepts):
    with pytest.raises(UserError, match="for SD1"):
        composed(flow("Z-Image"), "<boot>", concepts=word_concepts("boot"))
