"""AND where the host pages weights in on demand, as it does by default on NVIDIA cards."""

from types import SimpleNamespace
from unittest.mock import patch

import comfy.cldm.cldm
import comfy.cli_args
import comfy.controlnet
import comfy.sd
import comfy.utils
import nodes
import pytest
import torch
from comfy import model_management as management
from lora_concepts import stock_loaded
from patches import with_lora
from safetensors.torch import save_file
from second_device import second_device

from concept_discovery.backends.comfy.composed_conditioning import encode_composition
from concept_discovery.demo.families import randomise, unfilled_checkpoint
from concept_discovery.demo.loras import random_lora
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet

PROMPT = "a boat MASK(1) AND a field :0.7 AND_PERP fog :-0.5 AND sky STEPS(0, 0.5)"
PASSES = [5, 4]  # the base and the terms that are due, in each step

pytestmark = pytest.mark.usefixtures("inference_mode")


@pytest.fixture
def streaming(paging, monkeypatch):
    """Paging on a full card, where the host copies, casts and patches each weight as it is used."""

    def turn_on():
        paging()
        card = SimpleNamespace(prioritize=lambda: None, loaded_size=lambda: 0)
        card.alloc, card.fault = lambda size: (card, 0, size), lambda *_: None
        card.free_memory = lambda _: 0
        monkeypatch.setattr("comfy_aimdo.model_vbar.ModelVBAR", lambda *_: card)
        monkeypatch.setattr(comfy.cli_args.args, "disable_pinned_memory", True)

    return turn_on


def widened(clip, prompt, **inputs):
    """From the tiny text encoder, repeated to the width that the stock loader insists on."""
    both = encode_composition(clip, prompt, "blurry", **inputs)
    return [[[text.repeat(1, 1, 24), dict(rest)] for text, rest in each] for each in both]


@pytest.fixture(scope="module")
def conditioning(tiny):
    with torch.inference_mode():
        return widened(tiny("SD1").clip, PROMPT, masks={1: torch.eye(8)[None]})


def saved(data, dtype):
    unet = unfilled_checkpoint("SD1", size="loadable").model.model.diffusion_model
    randomise(unet, 0)
    weights = {f"model.diffusion_model.{k}": v.to(dtype) for k, v in unet.state_dict().items()}
    save_file(weights, path := data / "models" / "checkpoints" / "paged_and.safetensors")
    return str(path)


def load(path):
    return comfy.sd.load_checkpoint_guess_config(path, output_vae=False, output_clip=False)[0]


def sample(model, conditioning, cfg=3.0):
    """The latents, and the batch sizes that this very model was called with."""
    sizes, empty = [], {"samples": torch.zeros(1, 4, 4, 4)}
    unet = model.model.diffusion_model
    with unet.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))):
        (out,) = nodes.KSampler().sample(model, 7, 2, cfg, "euler", "normal", *conditioning, empty)
    return out["samples"], sizes


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_paging_changes_no_latent_and_the_checkpoint_is_read_once(
    streaming, data, conditioning, dtype
):
    def session(model):
        yield sample(model, conditioning)
        yield sample(with_lora(model, None)[0], conditioning)
        model.cached_patcher_init = None  # as the loaders of other packs leave it
        yield sample(model, conditioning, cfg=1.0)

    path = saved(data, dtype)
    expected = list(session(load(path)))
    assert not torch.allclose(expected[0][0], expected[1][0], rtol=0.01)

    streaming()
    reading = patch.object(comfy.utils, "load_torch_file", wraps=comfy.utils.load_torch_file)
    with second_device(), reading as reads:
        model = load(path)
        assert model.is_dynamic()
        for (latents, sizes), (unpaged, _) in zip(session(model), expected, strict=True):
            torch.testing.assert_close(latents, unpaged, rtol=0, atol=1e-5 * unpaged.std().item())
            assert sizes == PASSES
    assert reads.call_count == 1


def test_a_controlnet_on_the_composition_leaves_the_model_paged(streaming, data, conditioning):
    path, hint = saved(data, torch.float16), torch.eye(32)[None, ..., None].expand(-1, -1, -1, 3)
    config = load(path).model.model_config.unet_config | {"hint_channels": 3}
    network = comfy.cldm.cldm.ControlNet(**config | {"transformer_depth_middle": 1})
    randomise(network, 0)

    def steered(model):
        control = comfy.controlnet.ControlNet(network, load_device=model.load_device)
        apply = nodes.ControlNetApplyAdvanced().apply_controlnet
        return sample(model, apply(*conditioning, control, hint, 1, 0, 1))

    unpaged, _ = steered(load(path))
    streaming()
    with second_device():
        model = load(path)
        assert model.is_dynamic()
        latents, sizes = steered(model)
    torch.testing.assert_close(latents, unpaged, rtol=0, atol=1e-5 * unpaged.std().item())
    assert sizes == PASSES


@pytest.mark.parametrize("mode", ["paged", "low VRAM"])
def test_a_terms_lora_reaches_weights_that_are_brought_in_as_they_are_used(
    request, monkeypatch, data, sd1, mode
):
    turn_on = request.getfixturevalue("streaming") if mode == "paged" else None
    path = saved(data, torch.float16)
    whole = sd1._replace(model=load(path))
    concept = Concept("a", {}, lora=random_lora(whole.model), trigger="boot")
    expected, _ = sample(stock_loaded(whole, concept).model, widened(sd1.clip, "boot"))
    conditioning = widened(sd1.clip, "<a>", concepts=ConceptSet.without_pictures("SD1", concept))
    if turn_on:
        turn_on()
    with second_device():
        model = load(path)
        if not turn_on:
            monkeypatch.setattr(management, "vram_state", management.VRAMState.NO_VRAM)
        latents, sizes = sample(model, conditioning)
        assert model.is_dynamic() if turn_on else model.model.model_lowvram
    # The stock loader rounds the patched weights to fp16.
    torch.testing.assert_close(latents, expected, rtol=0, atol=5e-3 * expected.std().item())
    assert sizes == [2, 2]
