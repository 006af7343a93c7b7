"""Micro-batches, checkpointing, offloading and half precision change the cost, not the result."""

import json
from dataclasses import replace
from functools import cache

import comfy.model_management
import pytest
import torch
from comfy.ldm.modules.attention import attention_pytorch
from comfy_extras.nodes_freelunch import FreeU_V2
from outcomes import assert_same

from concept_discovery.backends import memory
from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.comfy.gradients import training_attention
from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.memory import Plan
from concept_discovery.benchmarks._steps import random_trainer
from concept_discovery.benchmarks.agreement import disagreement, measure
from concept_discovery.demo.families import random_checkpoint, unfilled_checkpoint
from concept_discovery.demo.model import load_checkpoint
from concept_discovery.demo.stock import generate
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.kernels.errors import UserError
from concept_discovery.networks.extractors import load_extractor

FRUGAL = Plan(1, checkpointing=True, text_on_cpu=True)

checkpoint_of = cache(random_checkpoint)


def backend_of(library, family, dtype=torch.float32):
    checkpoint = checkpoint_of(family, dtype=dtype)
    return (
        ComfyBackend(*checkpoint, 64)
        if library == "comfy"
        else DiffusersBackend(to_diffusers(checkpoint))
    )


def test_the_result_does_not_depend_on_the_plan(demo, run, force_plan):
    before = generate(demo, "a bag", steps=2)
    roomy = run(steps=2)
    force_plan(Plan(2, checkpointing=True, text_on_cpu=True))
    tight = run(steps=2)
    assert_same(tight.concepts, roomy.concepts, tolerance=2e-4)
    assert tight.evaluations == roomy.evaluations
    assert generate(demo, "a bag", steps=2).equal(before)


def test_the_papers_gradient_is_the_same_when_a_pictures_passes_do_not_fit_together():
    backend, gradients = backend_of("comfy", "SD1"), []
    with backend.loaded(gradients=True):
        trainer = random_trainer(backend, concepts=2, method="paper")
        batch = trainer.draw(replace(trainer.recipe, batch_size=3))
        for backend.plan in (Plan(64), Plan(2, checkpointing=True)):
            trainer.set_gradients(batch)
            gradients.append(torch.cat([each.grad.flatten() for each in trainer.learned]))
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()


@pytest.mark.parametrize("library", ["comfy", "diffusers"])
def test_checkpointing_leaves_sdxls_gradient_as_it_was(library, force_plan):
    backend = backend_of(library, "SDXL")
    plain = measure(backend)
    force_plan(FRUGAL)
    assert max(disagreement(measure(backend), plain).values()) < 1e-4


def test_many_concepts_get_the_gradients_that_they_would_in_one_batch(demo, monkeypatch):
    def gradients():
        backend = ComfyBackend(*demo)
        with backend.loaded(gradients=True):
            trainer = random_trainer(backend, concepts=11)
            trainer.set_gradients(trainer.draw(trainer.recipe))
        return torch.cat([vectors.grad for vectors in trainer.learned])

    in_two = gradients()
    monkeypatch.setattr("concept_discovery.backends.stable_diffusion.PROMPTS_AT_ONCE", 99)
    torch.testing.assert_close(in_two, gradients(), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("Invalid buffer size: 16.00 GB")]
)
def test_running_out_of_memory_retries_with_less(
    demo, run, pictures, error, monkeypatch, force_plan
):
    def fail_above(most):
        def hook(_module, inputs, _output):
            if len(inputs[0]) > most:
                raise error

        return demo.model.model.diffusion_model.register_forward_hook(hook)

    monkeypatch.setattr(memory, "MOST_PASSES", 4)
    backend = ComfyBackend(*demo)
    with fail_above(3):
        retried = run(backend, pictures[:2], steps=1)
    assert backend.plan.passes == 2
    assert_same(retried.concepts, run(pictures=pictures[:2], steps=1).concepts, tolerance=2e-4)
    with fail_above(0), pytest.raises(UserError, match="No resolution fits"):
        run()
    force_plan(Plan(4))
    with fail_above(0), pytest.raises(UserError, match="Lower the resolution"):
        run()


def test_the_vae_and_the_extractor_are_unloaded_before_training(demo, run):
    extractor, loaded = Managed(load_extractor("pixels")), {}

    def observe(progress):
        loaded[progress.stage] = comfy.model_management.loaded_models()

    run(features=lambda: extractor, observe=observe)
    assert {extractor.patcher, demo.vae.patcher} <= set(loaded["Encoding the pictures"])
    assert set(loaded["Training"]) == {demo.model, demo.clip.patcher}


@pytest.mark.parametrize(("family", "name"), [("SD1", "sd15"), ("SD2", "sd2"), ("SDXL", "sdxl")])
def test_the_real_size_denoisers_have_the_published_tensors(samples, family, name):
    published = json.loads((samples / "keys" / f"{name}.json").read_text())
    ours = unfilled_checkpoint(family, size="real", dtype=torch.float16).model.model.diffusion_model
    shapes = {f"model.diffusion_model.{k}": list(v.shape) for k, v in ours.state_dict().items()}
    assert shapes == {k: v for k, v in published.items() if k.startswith("model.diffusion_model.")}


def test_without_gradients_the_host_may_stream_what_does_not_fit(demo, monkeypatch):
    monkeypatch.setattr(ComfyBackend, "available_memory", lambda _: 1000)
    backend = ComfyBackend(*demo)
    with backend.loaded(gradients=False):
        assert backend.passes_at_once == 1


def test_a_patch_that_blocks_gradients_is_named_as_the_cause(demo, monkeypatch):
    # FreeU acts on blocks that are twice this wide, as the demo model's are.
    monkeypatch.setitem(demo.model.model.model_config.unet_config, "model_channels", 32)
    (patched,) = FreeU_V2().patch(demo.model, 1.3, 1.4, 0.9, 0.2)
    with pytest.raises(UserError, match=r"inplace operation.* without the patch FreeU_V2"):
        measure(ComfyBackend(patched, demo.clip, demo.vae))


def test_weights_that_cannot_fit_are_refused_before_any_work(run, monkeypatch):
    monkeypatch.setattr(ComfyBackend, "available_memory", lambda _: 1000)
    with pytest.raises(UserError, match="No resolution fits"):
        run(observe=lambda _: pytest.fail("work began"))


@pytest.mark.parametrize(
    ("library", "dtype", "tolerance"),
    [
        ("comfy", torch.float16, 0.02),
        ("comfy", torch.bfloat16, 0.15),
        ("diffusers", torch.float16, 0.02),
    ],
)
def test_half_precision_gives_fp32_gradients_close_to_full_precision(library, dtype, tolerance):
    half = measure(backend_of(library, "SD2", dtype))
    assert half["gradient"].dtype == torch.float32
    assert disagreement(half, measure(backend_of("comfy", "SD2")))["gradient"] < tolerance


def test_an_overflow_lowers_the_loss_scale_and_repeats_the_same_step():
    backend = ComfyBackend(*load_checkpoint(torch.float16))
    with backend.loaded(gradients=True):
        usual, overflowing = (random_trainer(backend, concepts=1) for _ in range(2))
        overflowing.loss_scale.fill_(2.0**26)
        for trainer in (usual, overflowing):
            trainer.set_gradients(trainer.draw(trainer.recipe))
    assert overflowing.loss_scale < 2**24
    expected = usual.learned[0].grad
    assert (overflowing.learned[0].grad - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("library", ["comfy", "diffusers"])
@pytest.mark.parametrize(("family", "expected"), [("SD2", torch.float32), ("SD1", torch.float16)])
def test_only_sd2s_attention_is_upcast(library, family, expected):
    seen = set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, args=(), kwargs=None):
            if function is torch.nn.functional.scaled_dot_product_attention:
                seen.add((args[0] if args else kwargs["query"]).dtype)
            return function(*args, **kwargs or {})

    backend = backend_of(library, family, torch.float16)
    with backend.loaded(gradients=True):
        text, noisy = backend.encode_prompts(["a"]), torch.ones(1, 4, 8, 8, device=backend.device)
        with Watch():
            backend.predict_noise(noisy, noisy.new_ones(1), text)
    assert seen == {expected}


def test_attention_is_upcast_where_the_host_forces_it(monkeypatch):
    forced = {torch.float16: torch.float32}
    monkeypatch.setattr("comfy.ldm.modules.attention.FORCE_UPCAST_ATTENTION_DTYPE", forced)
    seen = []

    def attention(q, *_, **__):
        seen.append(q.dtype)
        return q

    monkeypatch.setattr("concept_discovery.backends.comfy.gradients.attention_pytorch", attention)
    q = torch.ones(1, 4, 8, dtype=torch.float16)
    assert training_attention(None, q, q, q, 1, attn_precision=None).dtype == torch.float16
    assert seen == [torch.float32]


def test_upcast_attention_survives_scores_beyond_fp16s_range():
    q, k, v = torch.randn(3, 1, 6, 16, generator=torch.Generator().manual_seed(0)).half()
    q, k = 300 * q, 300 * k
    assert (q.float() @ k.float().mT).max() > torch.finfo(torch.float16).max
    ours = training_attention(None, q, k, v, 1, attn_precision=torch.float32)
    torch.testing.assert_close(ours, attention_pytorch(q.float(), k.float(), v.float(), 1).half())
