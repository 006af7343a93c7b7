"""Terms with LoRAs, against models that the stock Load LoRA has patched."""

from dataclasses import replace
from functools import cache

import comfy.model_management
import comfy.utils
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
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras import nodes_custom_sampler as custom
from lora_concepts import file_of, lora_concepts, patched_unet, stock_loaded
from patches import node, patched
from safetensors.torch import save_file

from concept_discovery.demo.stock import encode_text
from concept_discovery.formats.library import load_concepts
from concept_discovery.kernels.concepts.concept import ConceptSet
from concept_discovery.kernels.concepts.editing import merge
from concept_discovery.kernels.errors import UserError

REGIONS = "<a> MASK(0 0.5) AND <b> MASK(0.5 1) AND fog :0.5"

pytestmark = pytest.mark.usefixtures("inference_mode")


@pytest.fixture(scope="module")
def concepts(tiny):
    return lora_concepts(tiny("SD1"))


@pytest.fixture(scope="module")
def stock(tiny, concepts):
    """`stock(text, "ab")` are the arguments of `eps` with the LoRAs of <a> and <b> loaded."""

    @cache
    def loaded(names):
        chosen = (concepts.concepts[concepts.index(name)] for name in names)
        checkpoint = stock_loaded(tiny("SD1"), *chosen)
        return checkpoint, patched_unet(checkpoint)

    return cache(lambda text, names="": (encode_text(loaded(names)[0], text), loaded(names)[1]))


def guided(stock, text, names="", cfg=CFG):
    """What KSampler follows after Load LoRA."""
    return lambda eps, _: torch.lerp(eps(*stock(NEGATIVE, names)), eps(*stock(text, names)), cfg)


def side_by_side(stock, cfg=CFG):
    """Each half is as after Load LoRA, and the third term has no LoRA."""

    def rule(eps, sigma):
        left, right = guided(stock, "boot", "a", cfg), guided(stock, "red bag", "b", cfg)
        fog = eps(*stock("fog")) - eps(*stock(NEGATIVE))
        return torch.where(SMALL_LEFT > 0, left(eps, sigma), right(eps, sigma)) + cfg * 0.5 * fog

    return rule


@pytest.mark.parametrize(
    ("family", "cfg", "passes"), [("SD1", 1, 1), ("SD2", 3, 2), ("SDXL", 3, 2)]
)
def test_a_single_term_is_the_stock_load_lora_at_its_cost(tiny, family, cfg, passes):
    checkpoint, text = tiny(family), "(a {}:1.3) in " + "a very wide field, " * 20
    concepts = lora_concepts(checkpoint, family)
    with batch_sizes(checkpoint.model) as sizes:
        conditioning = composed(checkpoint, text.format("<a>"), concepts=concepts)
        latents = ksampler(checkpoint.model, *conditioning, cfg)

    def sampled(own):
        prompts = encode_text(own, text.format("boot")), encode_text(own, NEGATIVE)
        return ksampler(own.model, *prompts, cfg)

    assert sizes == [passes] * STEPS
    assert distance(latents, sampled(stock_loaded(checkpoint, concepts.concepts[0]))) < 1e-4
    assert distance(latents, sampled(checkpoint)) > 0.05


@pytest.mark.parametrize(("cfg", "batch", "passes"), [(3, 2, 6), (1, 1, 4)])
def test_each_region_has_its_own_lora_and_no_other(sd1, concepts, stock, cfg, batch, passes):
    with batch_sizes(sd1.model) as sizes:
        latents = ksampler(sd1.model, *composed(sd1, REGIONS, concepts=concepts), cfg, batch)
    assert sizes == [passes * batch] * STEPS
    assert distance(latents, by_hand(sd1, side_by_side(stock, cfg), batch)) < 1e-4


def test_other_peoples_files_compose_by_region(sd1, concepts, stock, tmp_path):
    a, b = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file(file_of(concepts.concepts[0]), a)
    save_file(file_of(concepts.concepts[1], "lora_A", "lora_B"), b)
    loaded = merge(load_concepts(a, "boot"), load_concepts(b, "red bag"))
    latents = ksampler(sd1.model, *composed(sd1, REGIONS, concepts=loaded))
    assert distance(latents, by_hand(sd1, side_by_side(stock))) < 1e-4


@pytest.mark.parametrize("guider", ["cfg", "basic"])
def test_an_area_is_drawn_as_a_picture_of_its_own(sd1, concepts, stock, guider):
    cfg, every = CFG if guider == "cfg" else 1, slice(None)
    areas = {("boot", "a"): (..., every, slice(4)), ("sky", ""): (..., slice(2, 6), slice(4, 8))}

    def rule(eps, _):
        u = eps(*stock(NEGATIVE))
        total = u.clone()
        for (text, names), crop in areas.items():
            total[crop] = eps(*stock(NEGATIVE, names), crop).lerp(
                eps(*stock(text, names), crop), cfg
            )
        return total + cfg * 0.5 * (eps(*stock("fog")) - u)

    prompt = "<a> AREA(0 0.48) AND sky AREA(0.48 1, 0.25 0.75) AND fog :0.5"
    positive, negative = composed(sd1, prompt, concepts=concepts)
    if guider == "cfg":
        latents = ksampler(sd1.model, positive, negative)
    else:
        latents = advanced(sd1.model, custom.BasicGuider().get_guider(sd1.model, positive)[0])
    assert distance(latents, by_hand(sd1, rule)) < 1e-4


def test_concepts_in_one_term_add_their_loras_once_each(sd1, concepts, stock):
    latents = ksampler(sd1.model, *composed(sd1, "<a>, <b> on<a>s", concepts=concepts))
    assert distance(latents, by_hand(sd1, guided(stock, "boot, red bag on boot s", "ab"))) < 1e-4


def test_terms_that_all_name_one_lora_compose_as_after_load_lora(sd1, concepts):
    prompt = "{0} :1.5 AND {0} at sea AND_PERP {0} in fog :-0.7"
    latents = ksampler(sd1.model, *composed(sd1, prompt.format("<a>"), concepts=concepts))
    loaded = stock_loaded(sd1, concepts.concepts[0])
    expected = ksampler(loaded.model, *composed(loaded, prompt.format("boot")))
    assert distance(latents, expected) < 1e-4


def test_a_weight_scales_the_lora_too_and_late_terms_are_not_joined(sd1, concepts, stock):
    def rule(eps, sigma):
        u, a, b = eps(*stock(NEGATIVE)), guided(stock, "boot", "a"), guided(stock, "red bag", "b")
        return u + 0.7 * (a(eps, sigma) - u) - 0.4 * (b(eps, sigma) - u)

    conditioning = composed(sd1, "<a> :0.7 AND <b> :-0.4", concepts=concepts, compose_until=0.2)
    assert distance(ksampler(sd1.model, *conditioning), by_hand(sd1, rule)) < 1e-4


@pytest.mark.parametrize(("prompt", "text", "own"), [(None, "fog", ""), ("<a>", "boot", "a")])
def test_a_concept_in_the_negative_brings_its_lora(sd1, concepts, stock, prompt, text, own):
    def rule(eps, _):
        return torch.lerp(eps(*stock("red bag", own + "b")), eps(*stock(text, own)), CFG)

    positive, negative = composed(sd1, prompt or "", "<b>", concepts=concepts)
    positive = positive if prompt else encode_text(sd1, text)
    assert distance(ksampler(sd1.model, positive, negative), by_hand(sd1, rule)) < 1e-4


@pytest.mark.parametrize("source", ["encoder", "zeroed"])
def test_another_negative_gets_the_lora_in_the_denoiser(sd1, concepts, stock, source):
    positive, _ = composed(sd1, "<a>", concepts=concepts)
    negative = encode_text(sd1, "dark")
    if source == "zeroed":
        other, _ = composed(sd1, "<b>", concepts=concepts)
        (negative,) = nodes.ConditioningZeroOut().zero_out(other)
    text, unet = stock("boot", "a")
    expected = by_hand(sd1, lambda eps, _: eps(negative[:1], unet).lerp(eps(text, unet), CFG))
    assert distance(ksampler(sd1.model, positive, negative), expected) < 1e-4


def test_a_guider_without_a_negative_applies_them(sd1, concepts, stock):
    positive, _ = composed(sd1, REGIONS, concepts=concepts)
    latents = advanced(sd1.model, custom.BasicGuider().get_guider(sd1.model, positive)[0])
    assert distance(latents, by_hand(sd1, side_by_side(stock, cfg=1))) < 1e-4


def test_combined_prompts_keep_their_own_loras(sd1, concepts, stock):
    def rule(eps, sigma):
        a, b, fog = (guided(stock, *each) for each in [("boot", "a"), ("red bag", "b"), ["fog"]])
        halves = torch.where(SMALL_LEFT > 0, a(eps, sigma), b(eps, sigma))
        return (3 * halves + fog(eps, sigma)) / 4

    def masked(prompt, mask):
        positive, _ = composed(sd1, prompt, concepts=concepts)
        return nodes.ConditioningSetMask().append(positive, mask, "default", 3)[0]

    positive = masked("<a>", LEFT) + encode_text(sd1, "fog") + masked("<b> MASK(0 1)", 1 - LEFT)
    latents = ksampler(sd1.model, positive, encode_text(sd1, NEGATIVE))
    assert distance(latents, by_hand(sd1, rule)) < 1e-4


def test_a_term_that_set_area_crops_is_as_after_load_lora(sd1, concepts):
    def sampled(checkpoint, prompt):
        positive, negative = composed(checkpoint, prompt, concepts=concepts)
        positive += nodes.ConditioningSetArea().append(positive, 32, 64, 16, 0, 2)[0]
        return ksampler(checkpoint.model, positive, negative)

    expected = sampled(stock_loaded(sd1, concepts.concepts[0]), "boot")
    assert distance(sampled(sd1, "<a>"), expected) < 1e-4


@pytest.mark.parametrize("kind", ["current", "old"])
def test_controlnet_steers_them_and_gets_no_lora(sd1, concepts, stock, kind):
    control, hint, residuals = random_controlnet(sd1.model)
    positive, negative = composed(sd1, REGIONS, concepts=concepts)
    if kind == "old":
        (positive,) = nodes.ControlNetApply().apply_controlnet(positive, control, hint, 1)
    else:
        apply = nodes.ControlNetApplyAdvanced().apply_controlnet
        positive, negative = apply(positive, negative, control, hint, 1, 0, 1)
    expected = by_hand(sd1, side_by_side(stock), control=residuals)
    assert distance(ksampler(sd1.model, positive, negative), expected) < 1e-4


@pytest.mark.parametrize(
    "patch",
    [
        lambda model: node("pag.PerturbedAttentionGuidance", model, 3.0),
        lambda model: node("sag.SelfAttentionGuidance", model, 0.5, 2.0),
        lambda model: node("model_advanced.RescaleCFG", model, 0.7),
    ],
    ids=["PAG", "SAG", "RescaleCFG"],
)
def test_guidance_patches_see_the_lora_as_after_load_lora(sd1, concepts, patch):
    latents = ksampler(patch(sd1.model), *composed(sd1, "<a>", concepts=concepts))
    loaded = stock_loaded(sd1, concepts.concepts[0])
    assert distance(latents, ksampler(patch(loaded.model), *composed(loaded, "boot"))) < 1e-4


def tiling(apply, call):
    """As tiling nodes do, it runs the whole batch once for each tile. Here the two are the same."""
    inputs = {k: torch.cat([v, v]) if torch.is_tensor(v) else v for k, v in call["c"].items()}
    twice = apply(call["input"].repeat(2, 1, 1, 1), call["timestep"].repeat(2), **inputs)
    return twice.unflatten(0, (2, -1)).mean(0)


def never_compiles(*_):
    raise AssertionError("A compiled model passes over hooks")


@pytest.mark.parametrize("case", ["split", "tiled", "bypassed", "compiled"])
def test_each_row_keeps_its_lora_however_the_model_is_run(sd1, concepts, stock, monkeypatch, case):
    model, inner = sd1.model.clone(), sd1.model.model
    if case == "split":
        monkeypatch.setattr(inner, "memory_required", lambda size, **_: (size[0] > 2) * 1e18)
    elif case == "tiled":
        model.set_model_unet_function_wrapper(tiling)
    elif case == "bypassed":
        model.set_model_unet_function_wrapper(
            lambda _, call: inner.apply_model(call["input"], call["timestep"], **call["c"])
        )
    else:
        set_torch_compile_wrapper(model, never_compiles)
    latents = ksampler(model, *composed(sd1, REGIONS, concepts=concepts))
    assert distance(latents, by_hand(sd1, side_by_side(stock))) < 1e-4
    assert (case == "compiled") == bool(model.get_wrappers("apply_model", "torch.compile"))


def test_the_model_is_untouched_during_and_after_a_cancelled_job(sd1, concepts):
    networks = sd1.model.model, sd1.clip.cond_stage_model
    plain = ksampler(sd1.model, *composed(sd1, "fog"))
    weights = [(each, each.clone()) for network in networks for each in network.parameters()]
    calls = []

    def cancel_in_the_second_step(x, _):
        calls.append(sd1.model.model.current_patcher.patches or sd1.model.backup)
        if len(calls) > 10:
            assert all(torch.equal(*pair) for pair in weights)
            raise comfy.model_management.InterruptProcessingException
        return x

    model = patched(sd1.model, "set_model_attn2_output_patch", cancel_in_the_second_step)
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        ksampler(model, *composed(sd1, REGIONS, concepts=concepts))
    assert not any(calls)
    assert not any(layer._forward_hooks for network in networks for layer in network.modules())
    assert torch.equal(ksampler(sd1.model, *composed(sd1, "fog")), plain)


@pytest.mark.parametrize("loss", ["ControlNets", "all but the first entry"])
@pytest.mark.parametrize("side", [0, 1], ids=["positive", "negative"])
def test_a_lora_that_would_be_dropped_is_refused(sd1, concepts, side, loss):
    both = list(composed(sd1, *("fog", "<b>")[:: 1 if side else -1], concepts=concepts))
    bare = [[text, {k: v for k, v in rest.items() if k != "control"}] for text, rest in both[side]]
    both[side] = bare if loss == "ControlNets" else both[side][:1]
    with pytest.raises(UserError, match="nor its LoRAs applied"):
        ksampler(sd1.model, *both)


@pytest.mark.parametrize(
    "join",
    [
        lambda to, other: nodes.ConditioningConcat().concat(to, other)[0],
        lambda to, other: nodes.ConditioningAverage().addWeighted(to, other, 0.7)[0],
    ],
    ids=["Concat", "Average"],
)
def test_nodes_that_join_texts_keep_the_lora_or_are_refused(sd1, concepts, join):
    positive, negative = composed(sd1, "<b>", concepts=concepts)
    fog, loaded = encode_text(sd1, "fog"), stock_loaded(sd1, concepts.concepts[1])
    expected = ksampler(loaded.model, join(encode_text(sd1, "red bag"), fog), negative)
    assert distance(ksampler(sd1.model, join(positive, fog), negative), expected) < 1e-4
    with pytest.raises(UserError, match="leave out its LoRAs"):
        join(fog, positive)


def test_a_lora_of_another_model_is_refused(demo, concepts):
    with pytest.raises(UserError, match="Load the one that the LoRA"):
        ksampler(demo.model, *composed(demo, "<b>", concepts=concepts))


@pytest.mark.parametrize(
    ("trigger", "words"),
    [
        ("mio (k-on:1.5)", r"mio \(k-on:1.5\)"),
        (r"mio \(k-on\) AND <b> MASK(1", r"mio \(k-on\) AND <b> MASK\(1"),
        ("embedding:mio", "embedding :mio"),
        ("", ""),
    ],
)
def test_a_trigger_is_plain_words(sd1, concepts, trigger, words):
    own = ConceptSet.without_pictures("SD1", replace(concepts.concepts[1], trigger=trigger))
    positive, _ = composed(sd1, "<b> AND fog", concepts=own)
    assert torch.equal(positive[0][0], encode_text(sd1, words)[0][0])
