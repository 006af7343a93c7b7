"""The flow demo model under the stock nodes, and its training code against the host's."""

import nodes
import pytest
import torch
import torch.nn.functional as F
from comfy_extras.nodes_sd3 import EmptySD3LatentImage
from safetensors.torch import save_file

from concept_discovery.benchmarks.demo_model import detail_kept
from concept_discovery.demo.flow_model import TEXT_WIDTH, WEIGHTS, WIDTH, networks
from concept_discovery.demo.garments import GARMENTS, TINTS
from concept_discovery.demo.judge import judge
from concept_discovery.demo.stock import encode_text, generate
from concept_discovery.demo.training.flow_forward import velocity


def test_it_draws_each_garment_in_the_prompted_tint(flow_demo):
    asked = [(garment, garment % len(TINTS)) for garment in range(len(GARMENTS))]
    prompts = [f"a photo of a {list(TINTS)[tint]} {GARMENTS[garment]}" for garment, tint in asked]
    pictures = torch.cat([generate(flow_demo, prompt, steps=6) for prompt in prompts])
    right = (torch.stack(judge(pictures), dim=1) == torch.tensor(asked)).all(1)
    assert right.sum() >= 9
    assert WEIGHTS.stat().st_size < 5e6


@pytest.mark.parametrize(("width", "height"), [(96, 64), (48, 80)])
@torch.inference_mode()
def test_it_draws_wide_and_tall_pictures(flow_demo, width, height):
    prompts = [encode_text(flow_demo, text) for text in ("a photo of a green bag", "")]
    (empty,) = EmptySD3LatentImage.execute(width, height, 2).args
    (latent,) = nodes.KSampler().sample(
        flow_demo.model, 0, 6, 4.0, "euler", "simple", *prompts, empty
    )
    (pictures,) = nodes.VAEDecode().decode(flow_demo.vae, latent)
    assert pictures.shape == (2, height, width, 3)
    red, green, blue = pictures.mean((1, 2)).T
    assert (green > 2 * red.maximum(blue)).all()


def test_its_vae_keeps_what_tells_a_garment_from_others_of_its_class(flow_demo, unseen_set):
    assert detail_kept(flow_demo, seeds=1) >= 0.9


def test_the_stock_loader_applies_a_lora_to_it(flow_demo, data):
    generator, layer = torch.Generator().manual_seed(0), "diffusion_model.layers.0.attention.out"
    shapes = {f"{layer}.lora_up.weight": (WIDTH, 2), f"{layer}.lora_down.weight": (2, WIDTH)}
    (folder := data / "models" / "loras").mkdir(exist_ok=True)
    weights = {key: torch.randn(shape, generator=generator) for key, shape in shapes.items()}
    save_file(weights, file := folder / "for_the_flow_demo.safetensors")
    model, _ = nodes.LoraLoader().load_lora(flow_demo.model, flow_demo.clip, file.name, 1.0, 1.0)
    changed, plain = (
        generate(each, "a bag", steps=2) for each in (flow_demo._replace(model=model), flow_demo)
    )
    file.unlink()
    assert (changed - plain).abs().mean() > 0.01


@pytest.mark.parametrize(("size", "words"), [((8, 8), 8), ((6, 10), 13), ((12, 8), 17)])
@torch.inference_mode()
def test_training_computes_what_the_host_does(flow_demo, size, words):
    network, generator = networks(flow_demo)["transformer"], torch.Generator().manual_seed(0)
    noisy, context = (
        torch.randn(shape, generator=generator)
        for shape in [(4, 16, *size), (2, words, TEXT_WIDTH)]
    )
    time = torch.tensor([0.1, 0.5, 0.9, 1.0])
    padded = F.pad(context, [0, 0, 0, -words % network.pad_tokens_multiple])
    expected = network.cpu()(noisy, time, context.repeat_interleave(2, dim=0), words)
    torch.testing.assert_close(velocity(network, noisy, time, padded), expected, atol=2e-3, rtol=0)
