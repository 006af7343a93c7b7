"""The composer in the stock samplers, against an AND sampler that shares no code with it."""

import comfy.cldm.cldm
import comfy.controlnet
import comfy.hooks
import comfy.sample
import comfy.samplers
import nodes
import pytest
import torch
from and_reference import (
    CFG,
    LEFT,
    NEGATIVE,
    SMALL_LEFT,
    STEPS,
    advanced,
    batch_sizes,
    by_hand,
    composed,
    distance,
    ksampler,
    random_controlnet,
)
from comfy_extras import nodes_custom_sampler as custom
from comfy_extras.nodes_apg import APG
from comfy_extras.nodes_model_advanced import RescaleCFG
from comfy_extras.nodes_pag import PerturbedAttentionGuidance

from concept_discovery.benchmarks.guidance import guided
from concept_discovery.demo.stock import encode_text
from concept_discovery.kernels.errors import UserError

TEXTS = ("a boat", "a wheat field", "(red:1.3) sky", "oil painting", "fog")

pytestmark = pytest.mark.usefixtures("inference_mode")


def weighted(weights):
    return " AND ".join(f"{text} :{w}" for text, w in zip(TEXTS, weights, strict=False))


def conjunction(weights, cfg=CFG, negative=NEGATIVE, texts=TEXTS):
    def rule(eps, _):
        u = eps(negative)
        return u + cfg * sum(w * (eps(text) - u) for text, w in zip(texts, weights, strict=False))

    return rule


@pytest.mark.parametrize(
    ("weights", "cfg", "batch"),
    [
        ([1], 3, 1),
        ([0.6], 3, 1),
        ([1, 1], 7.5, 3),
        ([1, 0.7, -0.5], 3, 2),
        ([1, 0, 0.5, 2], 3, 1),
        ([1, 1, 1, -1, 0.3], 3, 1),
        ([1, -1], 3, 1),
        ([-1], 3, 1),
        ([0, 0], 3, 1),
        ([1, 1], 1, 2),
        ([1, -1], 1, 1),
    ],
)
@pytest.mark.parametrize("v_prediction", [False, True])
def test_latents_follow_the_formula(tiny, v_prediction, weights, cfg, batch):
    checkpoint = tiny("SD2", v_prediction=v_prediction)
    latents = ksampler(checkpoint.model, *composed(checkpoint, weighted(weights)), cfg, batch)
    assert distance(latents, by_hand(checkpoint, conjunction(weights, cfg), batch)) < 1e-4


def test_a_trained_model_matches_in_absolute_terms(demo):
    latents = ksampler(demo.model, *composed(demo, "boot AND red :0.7 AND bag :-0.5"), batch=2)
    rule = conjunction([1, 0.7, -0.5], texts=["boot", "red", "bag"])
    torch.testing.assert_close(latents, by_hand(demo, rule, batch=2), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["SD1", "SDXL"])
def test_terms_may_be_longer_than_77_tokens(tiny, family):
    checkpoint, texts = tiny(family), ["a boat", "a very wide field, " * 20]
    with batch_sizes(checkpoint.model) as sizes:
        latents = ksampler(checkpoint.model, *composed(checkpoint, " AND ".join(texts)))
    assert sizes == [3] * STEPS
    assert distance(latents, by_hand(checkpoint, conjunction([1, 1], texts=texts))) < 1e-4


@pytest.mark.parametrize("cfg", [1, 3])
@pytest.mark.parametrize("source", ["encoder", "zeroed positive", "zeroed negative"])
def test_the_samplers_own_negative_is_the_base(tiny, source, cfg):
    checkpoint, zero_out = tiny("SDXL"), nodes.ConditioningZeroOut().zero_out
    positive, own = composed(checkpoint, weighted([1, 0.7, -0.5]))
    base = negative = encode_text(checkpoint, "dark") if source == "encoder" else zero_out(own)[0]
    if source == "zeroed positive":
        (negative,) = zero_out(positive)
    with batch_sizes(checkpoint.model) as sizes:
        latents = ksampler(checkpoint.model, positive, negative, cfg)
    assert sizes == [4] * STEPS
    assert distance(latents, by_hand(checkpoint, conjunction([1, 0.7, -0.5], cfg, base))) < 1e-4


@pytest.mark.parametrize("cfg", [1, 3])
def test_custom_samplers_compose_with_or_without_a_negative(sd1, cfg):
    positive, negative = composed(sd1, weighted([1, 0.7]))
    if cfg == 1:
        guider = custom.BasicGuider().get_guider(sd1.model, positive)[0]
    else:
        guider = custom.CFGGuider().get_guider(sd1.model, positive, negative, cfg)[0]
    expected = by_hand(sd1, conjunction([1, 0.7], cfg))
    for _ in range(2):  # the host caches a guider between jobs
        with batch_sizes(sd1.model) as sizes:
            assert distance(advanced(sd1.model, guider), expected) < 1e-4
        assert sizes == [3] * STEPS


@pytest.mark.parametrize(
    "sampler", ["heun", "euler_ancestral", "dpmpp_2m", "dpmpp_sde", "uni_pc", "euler_cfg_pp", "lcm"]
)
def test_every_kind_of_sampler_sums_the_terms(sd1, sampler):
    """Weights of 1.5, 1 and -1.5 cancel to the middle term only if they are summed."""
    positive, negative = composed(sd1, "fog :1.5 AND a boat AND fog :-1.5 AND blurry :2")
    plain = ksampler(sd1.model, encode_text(sd1, "a boat"), negative, sampler=sampler)
    assert distance(ksampler(sd1.model, positive, negative, sampler=sampler), plain) < 1e-4


@pytest.mark.parametrize(("weights", "passes"), [([1], 2), ([1, 0, 1], 3), ([1] * 5, 6)])
def test_k_terms_take_one_batch_of_k_plus_one(sd1, weights, passes):
    with batch_sizes(sd1.model) as sizes:
        ksampler(sd1.model, *composed(sd1, weighted(weights)), batch=2)
    assert sizes == [2 * passes] * STEPS


def test_little_memory_splits_the_batch_and_changes_nothing(sd1, monkeypatch):
    monkeypatch.setattr(sd1.model.model, "memory_required", lambda size, **_: (size[0] > 2) * 1e18)
    with batch_sizes(sd1.model) as sizes:
        latents = ksampler(sd1.model, *composed(sd1, weighted([1, 1, -1])))
    assert sizes == [2, 2] * STEPS
    assert distance(latents, by_hand(sd1, conjunction([1, 1, -1]))) < 1e-4


def test_hooks_on_the_clip_stay_on_every_term_and_in_one_batch(sd1):
    seen, hooks, clip = [], comfy.hooks.HookGroup(), sd1.clip.clone()
    patches = {"attn2_output_patch": [lambda x, _: seen.append(len(x)) or x]}
    scope = comfy.hooks.EnumHookScope.HookedOnly
    hooks.add(comfy.hooks.TransformerOptionsHook({"patches": patches}, scope))
    clip.apply_hooks_to_conds = hooks
    latents = ksampler(sd1.model, *composed(sd1._replace(clip=clip), weighted([1, 1])))
    assert set(seen) == {3}
    assert distance(latents, by_hand(sd1, conjunction([1, 1]))) < 1e-4


@pytest.mark.parametrize("node", ["current", "old"])
def test_controlnet_steers_every_term(sd1, node):
    control, hint, residuals = random_controlnet(sd1.model)
    conditioning = composed(sd1, weighted([1, 0.7, -0.5]))
    steered = nodes.ControlNetApplyAdvanced().apply_controlnet(
        *conditioning, control, hint, 1, 0, 1
    )
    if node == "old":  # it gives each entry its own copy, and the host cannot batch those
        (positive,) = nodes.ControlNetApply().apply_controlnet(conditioning[0], control, hint, 1)
        steered = positive, conditioning[1]
    with batch_sizes(sd1.model) as sizes:
        latents = ksampler(sd1.model, *steered)

    assert sizes == ([4] if node == "current" else [1] * 4) * STEPS
    assert distance(latents, by_hand(sd1, conjunction([1, 0.7, -0.5]), control=residuals)) < 1e-4
    assert distance(latents, ksampler(sd1.model, *conditioning)) > 0.01


@pytest.mark.parametrize(
    "patch",
    [
        lambda model: RescaleCFG().patch(model, 0.7),
        lambda model: APG.execute(model, eta=0.5, norm_threshold=2.0, momentum=-0.5),
        lambda model: PerturbedAttentionGuidance.execute(model, 3.0),
    ],
    ids=["RescaleCFG", "APG", "PAG"],
)
def test_guidance_patches_act_on_the_composed_prediction(sd1, patch):
    positive, negative = composed(sd1, "fog :1.5 AND a boat AND fog :-1.5 AND blurry :2")
    latents = ksampler(patch(sd1.model)[0], positive, negative)
    plain = ksampler(patch(sd1.model)[0], encode_text(sd1, "a boat"), negative)
    assert distance(latents, plain) < 1e-4
    assert distance(latents, ksampler(sd1.model, positive, negative)) > 0.01


@pytest.mark.parametrize("cfg", [1, 3])
def test_model_patches_see_each_term_as_positive(sd1, cfg):
    seen, model = set(), sd1.model.clone()

    def wrapper(apply, call):
        seen.add(tuple(sorted(call["cond_or_uncond"])))
        return apply(call["input"], call["timestep"], **call["c"])

    model.set_model_unet_function_wrapper(wrapper)
    model.set_model_attn2_output_patch(
        lambda x, o: seen.add(tuple(sorted(o["cond_or_uncond"]))) or x
    )
    ksampler(model, *composed(sd1, weighted([1, 1, 1])), cfg)
    assert seen == {(0, 0, 0, 1)}


def test_kmm_guidance_acts_on_the_composed_prediction(demo):
    model = guided(demo, [torch.full((3, 64, 64), 0.5)]).model
    positive, negative = composed(demo, "bag :1.5 AND a coat AND bag :-1.5")
    latents = ksampler(model, positive, negative)
    assert distance(latents, ksampler(model, encode_text(demo, "a coat"), negative)) < 1e-4
    assert distance(latents, ksampler(demo.model, positive, negative)) > 0.01


def test_and_perp_adds_only_what_is_orthogonal_in_each_picture(sd1):
    def rule(eps, _):
        u = eps(NEGATIVE)
        others, own = eps("a boat") - u + 0.5 * (eps("sky") - u), eps("fog") - u
        along = [
            o * o.flatten().dot(d.flatten()) / o.norm() ** 2
            for o, d in zip(others, own, strict=True)
        ]
        return u + CFG * (others - 0.8 * (own - torch.stack(along)))

    latents = ksampler(sd1.model, *composed(sd1, "a boat AND_PERP fog :-0.8 AND sky :0.5"), batch=2)
    assert distance(latents, by_hand(sd1, rule, batch=2)) < 1e-4


def test_a_term_acts_only_under_its_mask_and_in_its_steps(sd1):
    def rule(eps, sigma):
        u, early = eps(NEGATIVE), sigma > 10
        timed = eps("fog" if early else "sky") - u
        return u + CFG * (0.5 * SMALL_LEFT * (eps("a boat") - u) + timed)

    prompt = "a boat :0.5 MASK(2) AND fog STEPS(0, 0.3) AND sky STEPS(0.3, 1)"
    with batch_sizes(sd1.model) as sizes:
        latents = ksampler(sd1.model, *composed(sd1, prompt, mask_2=LEFT[0]))
    assert sizes == [3] * STEPS
    assert distance(latents, by_hand(sd1, rule)) < 1e-4


def test_a_region_in_numbers_samples_as_its_mask_does(sd1):
    corner = torch.zeros(64, 64)
    corner[12:40, 20:] = 1  # its edges cut through the latent's cells
    prompt = "a boat MASK({}) AND_PERP fog :-0.5 MASK({})"
    masked = composed(sd1, prompt.format(1, 2), mask_1=LEFT, mask_2=corner)
    boxed = composed(sd1, prompt.format("0 0.5", "0.3125 1, 0.1875 0.625"))
    assert torch.equal(ksampler(sd1.model, *boxed, batch=2), ksampler(sd1.model, *masked, batch=2))


def test_an_area_stays_within_what_set_area_gives_the_composition(sd1):
    def sampled(prompt):
        positive, negative = composed(sd1, prompt)
        (left,) = nodes.ConditioningSetArea().append(positive, 32, 64, 0, 0, 1)
        return ksampler(sd1.model, encode_text(sd1, "sky") + left, negative)

    outside = sampled("a boat AND fog AREA(0.5 1)")
    assert distance(outside, sampled("a boat")) < 1e-4
    assert distance(outside, sampled("a boat AND fog AREA(0.25 1)")) > 0.01


def test_an_area_under_a_controlnet_is_refused(sd1):
    control, hint, _ = random_controlnet(sd1.model)
    apply = nodes.ControlNetApplyAdvanced().apply_controlnet
    with pytest.raises(UserError, match="Write MASK for AREA"):
        ksampler(sd1.model, *apply(*composed(sd1, "fog AREA(0 0.5)"), control, hint, 1, 0, 1))


def test_after_the_noisy_steps_one_joined_prompt_takes_over(sd1):
    def rule(eps, sigma):
        late = conjunction([0.75], texts=["a boat, a wheat field"])
        return (conjunction([1, 0.5, -1]) if sigma > 10 else late)(eps, sigma)

    with batch_sizes(sd1.model) as sizes:
        latents = ksampler(sd1.model, *composed(sd1, weighted([1, 0.5, -1]), compose_until=0.2))
    assert sizes == [4, 2, 2]
    assert distance(latents, by_hand(sd1, rule)) < 1e-4


def test_combine_averages_whole_compositions_under_their_masks(sd1):
    def rule(eps, sigma):
        pair, single = conjunction([1, 1])(eps, sigma), conjunction([1], texts=["fog"])(eps, sigma)
        other = conjunction([1, -1], texts=["sky", "sea"])(eps, sigma)
        return torch.where(SMALL_LEFT > 0, 3 * pair + single, 3 * other + single) / 4

    def masked(prompt, mask):
        return nodes.ConditioningSetMask().append(composed(sd1, prompt)[0], mask, "default", 3)[0]

    positive = masked(weighted([1, 1]), LEFT) + masked("sky AND sea :-1", 1 - LEFT)
    latents = ksampler(sd1.model, positive + encode_text(sd1, "fog"), encode_text(sd1, NEGATIVE))
    assert distance(latents, by_hand(sd1, rule)) < 1e-4


@pytest.mark.parametrize("node", ["area", "timesteps", "default", "negative area"])
def test_stock_nodes_treat_a_composition_as_one_prompt(sd1, node):
    def sampled(positive):
        other, negative = encode_text(sd1, "sky"), encode_text(sd1, NEGATIVE)
        set_area = nodes.ConditioningSetArea().append
        if node == "area":
            positive = other + set_area(positive, 32, 64, 16, 0, 2)[0]
        elif node == "timesteps":
            positive = other + nodes.ConditioningSetTimestepRange().set_range(positive, 0.3, 1)[0]
        elif node == "default":
            masked = nodes.ConditioningSetMask().append(other, LEFT, "default", 1)[0]
            (positive,) = comfy.hooks.set_default_conds_and_combine([masked], [positive])
        else:
            negative += set_area(negative, 64, 64, 0, 0, 1)[0]
        return ksampler(sd1.model, positive, negative)

    boat, _ = composed(sd1, "fog :1.5 AND a boat AND fog :-1.5")
    assert distance(sampled(boat), sampled(encode_text(sd1, "a boat"))) < 1e-4


def test_a_composition_as_the_negative_is_refused_and_leaves_the_model_alone(sd1):
    plain = encode_text(sd1, "a boat"), encode_text(sd1, NEGATIVE)
    before = ksampler(sd1.model, *plain)
    positive, negative = composed(sd1, weighted([1, 1]))
    ksampler(sd1.model, positive, negative)
    with pytest.raises(UserError, match="wired to the sampler's negative"):
        ksampler(sd1.model, negative, positive)
    assert torch.equal(ksampler(sd1.model, *plain), before)


def test_a_composition_outlasts_nodes_that_rebuild_its_entries(sd1):
    """Detailers make each entry anew, and tilers also copy its ControlNet and crop the hint."""
    positive, negative = composed(sd1, weighted([1, 0.7]))
    rebuilt = [[text, dict(options.items())] for text, options in positive]
    for options in (options for _, options in rebuilt if "control" in options):
        options["control"] = control = options["control"].copy()
        control.cond_hint_original = control.cond_hint_original[..., :8, :8]
    expected = by_hand(sd1, conjunction([1, 0.7]))
    assert distance(ksampler(sd1.model, rebuilt, negative), expected) < 1e-4


def test_terms_that_would_be_averaged_are_refused(sd1):
    positive, negative = composed(sd1, weighted([1, 0.7]))
    bare = [[text, {k: v for k, v in rest.items() if k != "control"}] for text, rest in positive]
    with pytest.raises(UserError, match="cannot be summed"):
        ksampler(sd1.model, bare, negative)
