from copy import copy

import comfy.samplers
import nodes
import pytest
import torch
import torch.nn.functional as F
from comfy.model_management import VRAMState
from comfy_extras.nodes_custom_sampler import Guider_DualCFG
from hypothesis import given
from hypothesis import strategies as st
from second_device import second_device, tolerance
from seeded import normal
from sklearn.linear_model import Ridge

from concept_discovery.backends.comfy.guided_sampling import signal_to_noise
from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.benchmarks.guidance import PROMPT, SAMPLES, ReferenceSet, guided
from concept_discovery.demo.flow_families import in_host, random_flow_checkpoint
from concept_discovery.demo.model import WEIGHTS, load_checkpoint
from concept_discovery.demo.stock import encode_text, generate
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.matching.guidance import Guidance
from concept_discovery.kernels.matching.references import PATCH, REACH, RIDGE, References
from concept_discovery.kernels.matching.targets import Targets
from concept_discovery.kernels.rough_decoder import RoughDecoder
from concept_discovery.networks.extractors import load_extractor

PICTURES = [normal("wide", (3, 70, 150)).sigmoid(), torch.zeros(3, 1, 1), torch.ones(3, 90, 64)]
LATENTS = normal("references", (6, 4, 8, 8))


@pytest.fixture(params=["demo", "flow_demo"])
def checkpoint(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def references(unseen_set):
    return ReferenceSet(2, "train")


@torch.inference_mode()
def sampled(checkpoint, shape=(1, 4, 8, 8), sampler="euler", steps=2, cfg=2.0):
    prompts = [encode_text(checkpoint, text) for text in (PROMPT, "")]
    settings, empty = (0, steps, cfg, sampler, "normal"), {"samples": torch.zeros(shape)}
    return nodes.KSampler().sample(checkpoint.model, *settings, *prompts, empty)[0]["samples"]


def shift_of(denoised, snr=0.5, strength=1.0, latents=LATENTS):
    references = References(list(latents), torch.ones(len(latents)).double())
    return Guidance(references, denoised.shape[-2:]).shift(denoised, snr, strength, seed=0)


def test_weights_shift_the_shares_of_the_kinds(checkpoint, references):
    """How many samples are of a kind, or near copies, is for `benchmarks.guidance` to say."""
    patched = guided(checkpoint, list(references.pictures), "9 9 9 9 1 1 1 1 1 1 1 1 0 0 0 0")
    first, *_, last = references.counts(generate(patched, PROMPT, count=SAMPLES))
    assert (first > SAMPLES / 2, last) == (True, 0)


def test_single_samples_spread_over_the_set_as_the_seed_changes(demo, references):
    patched = guided(demo, list(references.pictures))
    singles = torch.cat([generate(patched, PROMPT, seed=seed, steps=8) for seed in range(8)])
    assert references.counts(singles).all()


def test_features_are_matched_on_a_rough_picture(demo, references):
    features = Managed(load_extractor("open_clip/demo-clip", roots=[WEIGHTS.parent]))
    patched = guided(demo, list(references.pictures), features=features)
    before, after = (generate(each, PROMPT, count=6, steps=6) for each in (demo, patched))
    assert references.counts(before).sum() < references.counts(after).sum()
    assert references.nearness(after).mean() < 0.8 * references.nearness(before).mean()


def test_strength_0_and_the_original_model_are_untouched_and_a_run_repeats(demo):
    before, patched = sampled(demo), guided(demo, PICTURES)
    first = sampled(patched)
    assert torch.equal(first, sampled(patched))
    assert not torch.equal(before, first)
    assert torch.equal(before, sampled(demo))
    assert torch.equal(before, sampled(guided(demo, PICTURES, strength=0)))


@pytest.mark.parametrize("nested", [False, True])
@torch.inference_mode()
def test_a_guider_that_goes_on_after_cfg_follows_the_shift_once(demo, nested):
    def run(guider):
        noise, sigmas = normal("noise", (1, 4, 8, 8)), torch.tensor([9.0, 3, 0])
        euler = comfy.samplers.sampler_object("euler")
        return guider.sample(noise, torch.zeros_like(noise), euler, sigmas, seed=0)

    model = guided(demo, PICTURES).model
    positive, negative = (encode_text(demo, text) for text in (PROMPT, ""))
    plain, dual = comfy.samplers.CFGGuider(model), Guider_DualCFG(model)
    plain.set_conds(positive, negative)
    plain.set_cfg(4)
    dual.set_conds(positive, negative, negative)
    dual.set_cfg(1 if nested else 4, 4, nested)  # the same sum as the plain one's
    torch.testing.assert_close(run(dual), run(plain), atol=1e-3, rtol=0)


@torch.inference_mode()
def test_inpainting_under_two_patches_changes_only_what_is_masked(demo):
    start, mask = normal("start", (2, 4, 8, 12)), torch.zeros(1, 64, 96)
    mask[..., 48:] = 1

    def inpainted(checkpoint):
        prompts = [encode_text(demo, text) for text in (PROMPT, "")]
        latent = {"samples": start, "noise_mask": mask}
        settings = checkpoint.model, 0, 2, 1.0, "heun", "normal"
        return nodes.KSampler().sample(*settings, *prompts, latent, 0.8)[0]["samples"]

    once = guided(demo, PICTURES[:1])
    first, both = inpainted(once), inpainted(guided(once, PICTURES[1:]))
    torch.testing.assert_close(both[..., :6], start[..., :6], atol=1e-4, rtol=0)
    assert not torch.allclose(both[..., 6:], first[..., 6:], atol=0.01)
    assert torch.equal(first, inpainted(once))


@pytest.mark.parametrize("sampler", ["euler_ancestral", "dpmpp_2m", "uni_pc", "euler_cfg_pp"])
def test_other_samplers_end_about_as_near_as_euler(demo, references, sampler):
    picture = references.pictures[:1]
    with torch.inference_mode():
        wanted = demo.vae.encode(picture.movedim(1, -1))
    patched = guided(demo, list(picture))
    euler, other, unguided = (
        float((sampled(model, sampler=name, steps=10, cfg=1.0) - wanted).norm())
        for model, name in ((patched, "euler"), (patched, sampler), (demo, sampler))
    )
    assert other == pytest.approx(euler, rel=0.3)
    assert other < 0.75 * unguided


@pytest.mark.parametrize("extractor", [None, "edges"])
@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("Flux.1", (2, 16, 6, 12)),
        ("Qwen-Image", (2, 16, 1, 8, 8)),
        ("Anima", (1, 16, 3, 8, 4)),
    ],
)
def test_flow_models_and_latents_with_a_time_axis_are_guided(family, shape, extractor):
    if not in_host(family):
        pytest.skip("This host does not have that family")
    plain, features = (
        random_flow_checkpoint(family),
        extractor and Managed(load_extractor(extractor)),
    )
    latents = sampled(guided(plain, PICTURES, features=features), shape, cfg=1.0)
    assert latents.shape == shape
    assert latents.isfinite().all()
    assert not torch.allclose(latents, sampled(plain, shape, cfg=1.0))


@pytest.mark.parametrize("state", [VRAMState.NORMAL_VRAM, VRAMState.NO_VRAM], ids=lambda s: s.name)
def test_another_device_gives_the_same_latents(state):
    def run():
        with torch.inference_mode():
            checkpoint, extractor = (
                load_checkpoint(),
                load_extractor("open_clip/demo-clip", roots=[WEIGHTS.parent]),
            )
            return sampled(guided(checkpoint, PICTURES, features=Managed(extractor)), steps=1)

    expected = run()
    with second_device(vram_state=state):
        torch.testing.assert_close(run(), expected, atol=tolerance(1e-3), rtol=0)


def test_bad_wiring_says_what_to_change(demo, flow_demo):
    with pytest.raises(UserError, match="not the model's"):
        guided(demo._replace(vae=flow_demo.vae), PICTURES)
    with pytest.raises(UserError, match="has no VAE"):
        guided(demo._replace(vae=None), PICTURES)
    sound = copy(demo.vae)
    sound.output_channels = 2  # as ACE-Step's, whose latents have the rank of a picture's
    with pytest.raises(UserError, match="pictures and video"):
        guided(demo._replace(vae=sound), PICTURES)
    with pytest.raises(UserError, match="2 weights for 3 picture"):
        guided(demo, PICTURES, "1 2", strength=0)


def test_noise_is_measured_alike_on_diffusion_and_flow_models(demo, flow_demo):
    diffusion, flow = (each.model.get_model_object("model_sampling") for each in (demo, flow_demo))
    assert signal_to_noise(diffusion, torch.tensor([3.0, 3])) == pytest.approx(1 / 9)
    assert signal_to_noise(flow, torch.tensor([0.75])) == pytest.approx(1 / 9)
    assert signal_to_noise(flow, torch.ones(1)) == 0


def test_a_strength_means_the_same_at_any_scale_and_size_of_latent():
    denoised = normal("denoised", (3, 4, 8, 8))
    shift = shift_of(denoised)
    torch.testing.assert_close(shift_of(7 * denoised, 0.5 / 49, latents=7 * LATENTS), 7 * shift)
    clip = denoised[:, :, None].expand(-1, -1, 4, -1, -1)
    torch.testing.assert_close(shift_of(clip, 0.5 / 4), shift[:, :, None])
    flat, flats = (each[..., :1, :1].expand(-1, -1, 8, 8) for each in (denoised, LATENTS))
    large = shift_of(F.interpolate(flat, 32), 0.5 / 16, latents=flats)
    torch.testing.assert_close(large[..., :8, :8], shift_of(flat, latents=flats))


@given(st.floats(0.05, 10), st.floats(0, 1e4))
def test_no_strength_overshoots_a_single_reference_or_lands_on_it(strength, snr):
    denoised, reference = normal("denoised", (1, 4, 8, 8)), LATENTS[:1]
    moved = denoised + shift_of(denoised, snr, strength, reference)
    left = float(
        ((moved - reference) * (denoised - reference)).sum() / (denoised - reference).square().sum()
    )
    assert 0.3 < left <= 1 + 1e-6


def test_a_reference_that_is_given_twice_is_still_not_copied():
    denoised, reference = normal("denoised", (1, 4, 8, 8)), LATENTS[:1]
    once, twice = (shift_of(denoised, 0, latents=reference.repeat(n, 1, 1, 1)) for n in (1, 2))
    torch.testing.assert_close(twice, once)


@given(
    st.lists(st.floats(0.01, 9), min_size=1, max_size=6),
    st.integers(1, 40),
    st.integers(0, 2**64 - 1),
)
def test_each_reference_gets_its_share_to_within_a_sample(weights, count, seed):
    weights = torch.tensor(weights).double()
    targets = Targets(LATENTS.flatten(1)[: len(weights)], weights)
    drawn = targets.drawn(count, seed)
    assert (
        drawn.bincount(minlength=len(weights)) - count * weights / weights.sum()
    ).abs().max() <= 1
    assert drawn[0] == targets.drawn(1, seed)[0]
    assert float(targets.around(int(drawn[0])).weights.sum()) == pytest.approx(1)


@given(st.integers(0, 2**64 - 1))
def test_a_small_batch_takes_one_of_each_kind_however_they_are_ordered(seed):
    features = (5 * torch.eye(4)).repeat(5, 1) + 0.1 * normal("noise", (20, 4))
    drawn = Targets(features, torch.ones(20).double()).drawn(4, seed)
    assert sorted((drawn % 4).tolist()) == [0, 1, 2, 3]


def test_the_rough_decoder_recovers_a_linear_one():
    def decode(latents):
        return (
            F.conv_transpose2d(latents, normal("filters", (4, 3, PATCH, PATCH)), stride=PATCH) + 2
        )

    fitted = RoughDecoder.fitted(LATENTS, decode(LATENTS), PATCH, REACH, RIDGE)
    unseen = normal("unseen", (1, 4, 5, 9))
    pair = torch.stack([fitted(unseen).flatten(), decode(unseen).flatten()])
    assert pair.corrcoef()[0, 1] > 0.98
    assert pair.mean(1).diff().abs() < 0.1


def test_the_rough_decoder_is_scikit_learns_ridge_regression_and_takes_flat_latents():
    latents, colours = LATENTS + 3, normal("colours", (6, 3, 8, 8)) + LATENTS[:, :3]
    x, y = (each.movedim(1, -1).flatten(0, 2) for each in (latents, colours))
    expected = Ridge(RIDGE * len(x) * float(x.var(0, correction=0).mean())).fit(x, y).predict(x)
    drawn = RoughDecoder.fitted(latents, colours, ridge=RIDGE)(latents)
    assert drawn.movedim(1, -1).flatten(0, 2).numpy() == pytest.approx(expected, abs=1e-4)
    flat, grey = torch.ones(1, 4, 8, 8), torch.full((1, 3, 8, 8), 0.5)
    torch.testing.assert_close(RoughDecoder.fitted(flat, grey)(flat), grey)
