"""Before it trains, discovery proves the gradient right, or says what spoils it."""

import runpy
from dataclasses import replace
from functools import cache

import comfy.model_management
import comfy.ops
import comfy.sd
import pytest
import torch
import torch.nn.functional as F
from comfy.ldm.modules.attention import attention_pytorch
from hypothesis import given
from hypothesis import strategies as st
from patches import node, patched, random_lora

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.memory import Plan
from concept_discovery.benchmarks._precision import DTYPES, usable
from concept_discovery.benchmarks._steps import random_trainer
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.kernels.concepts.discovery.settings import FAST
from concept_discovery.kernels.diffusion.denoiser import cost
from concept_discovery.kernels.diffusion.gradient_check import GradientCheck, WrongGradient
from concept_discovery.kernels.errors import UserError

checkpoint_of = cache(random_checkpoint)


def backend_of(library, checkpoint):
    if library == "comfy":
        return ComfyBackend(*checkpoint, 64)
    return DiffusersBackend(to_diffusers(checkpoint))


def check(backend, checkpointing=False):
    with backend.loaded_as(True, Plan(1, checkpointing)), usable(backend.compute_dtype):
        return backend.check_gradient()


def with_gradient_times(factor, tensor):
    if tensor.requires_grad:
        (tensor := tensor.clone()).register_hook(lambda gradient: gradient * factor)
    return tensor


def detaching(hidden, options):
    return hidden.detach() if options["transformer_index"] % 2 else hidden


def blind(queries, keys, values, options):
    return queries, detaching(keys, options), detaching(values, options)


def zeroing(hidden, options):
    return with_gradient_times(options["transformer_index"] % 2, hidden)


def halving(hidden, _options):
    return with_gradient_times(0.5, hidden)


def doubling(hidden, _options):
    return hidden.mul_(2)


def muting(hidden, options):
    return torch.zeros_like(hidden) if options["transformer_index"] % 2 else hidden


def hosts_attention(q, k, v, options):
    """As IP-Adapter and its like do, which passes by the override in the options."""
    return attention_pytorch(q, k, v, options["n_heads"])


@given(seed=st.integers(0, 10_000), factor=st.sampled_from([1, 1, -1, 0.5, 0.9, 1.2]))
def test_the_mismatch_is_the_factor_by_which_a_backward_pass_is_off(seed, factor):
    generator = torch.Generator().manual_seed(seed)
    matrix, x = torch.randn(50, 20, generator=generator), torch.randn(20, generator=generator)

    def function(inputs):
        return with_gradient_times(factor, (matrix @ inputs["x"]).tanh())

    checking = GradientCheck(function, torch.nn.Identity(), {"x": x}, torch.float32, generator)
    if factor == 1:
        assert abs(checking.run().mismatch) < 1e-3
    else:
        with pytest.raises(WrongGradient, match=f"it is {factor:.2f} times"):
            checking.run()


@pytest.mark.parametrize("precision", DTYPES)
@pytest.mark.parametrize("family", ["SD1", "SD2", "SDXL"])
@pytest.mark.parametrize("library", ["comfy", "diffusers"])
def test_every_family_passes_in_every_precision(library, family, precision):
    checkpoint = checkpoint_of(family, dtype=DTYPES[precision], v_prediction=family == "SD2")
    checked = check(backend_of(library, checkpoint))
    assert max(checked.mismatch, checked.noise) < (0.01 if precision == "fp32" else 0.25)


ORDINARY = {
    "token merging": lambda m: node("tomesd.TomePatchModel", m, 0.5),
    "deep shrink": lambda m: node(
        "model_downscale.PatchModelAddDownscale", m, 1, 2.0, 0.0, 0.35, True, "bicubic", "bicubic"
    ),
    "zero terminal SNR": lambda m: node(
        "model_advanced.ModelSamplingDiscrete", m, "v_prediction", True
    ),
    "EDM": lambda m: node("model_advanced.ModelSamplingContinuousEDM", m, "edm", 80, 0.002),
    "in place": lambda m: patched(m, "set_model_attn2_output_patch", doubling),
    "blocks left out": lambda m: patched(m, "set_model_attn2_output_patch", muting),
}


@pytest.mark.parametrize("patch", ORDINARY)
def test_ordinary_patches_on_a_lora_raise_no_alarm(patch):
    model, clip, vae = checkpoint_of("SD1")
    model, clip = comfy.sd.load_lora_for_models(model, clip, random_lora(), 0.7, 0.7)
    checked = check(ComfyBackend(ORDINARY[patch](model), clip, vae, 64), checkpointing=True)
    assert checked.mismatch < 0.05 + 3 * checked.noise


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("place", "patch", "symptom"),
    [
        ("attn2_output", detaching, "none reaches"),
        ("attn1_output", detaching, "none reaches"),
        ("attn2", blind, "none reaches"),
        ("attn2_output", zeroing, "none reaches"),
        ("attn2_output", halving, r"it is 0\.[45]\d times"),
    ],
)
def test_a_patch_that_silently_spoils_the_gradient_is_named_among_harmless_ones(
    place, patch, symptom, precision
):
    model, clip, vae = checkpoint_of("SD1", dtype=DTYPES[precision])
    model = patched(model, "set_model_attn2_output_patch", doubling)
    backend = ComfyBackend(patched(model, f"set_model_{place}_patch", patch), clip, vae, 64)
    with pytest.raises(
        UserError, match=rf"{symptom}.* without the patch {patch.__name__} \({place}"
    ):
        check(backend)


def test_sdxls_pooled_vector_does_not_drown_out_a_fault_in_its_cross_attention():
    model, clip, vae = checkpoint_of("SDXL")
    with pytest.raises(UserError, match=r"it is 0\.[4-7]\d times"):
        check(ComfyBackend(patched(model, "set_model_attn2_output_patch", halving), clip, vae, 64))


def test_a_wrong_gradient_stops_discovery_before_any_other_work(demo, run):
    model, stages = patched(demo.model, "set_model_attn2_patch", blind), []
    with pytest.raises(UserError, match="without the patch blind"):
        run(ComfyBackend(model, demo.clip, demo.vae), observe=lambda p: stages.append(p.stage))
    assert stages == ["Checking the model"]


@pytest.mark.parametrize("part", ["denoiser", "text encoder"])
@pytest.mark.parametrize("library", ["comfy", "diffusers"])
def test_a_hook_that_detaches_half_of_the_blocks_is_named(library, part):
    def stop(_layer, _inputs, output):
        return output.detach()

    backend = backend_of(library, random_checkpoint("SDXL"))
    layers = getattr(backend, part.replace(" ", "_")).named_modules()
    for layer in [each for name, each in layers if name.endswith((".ff", ".mlp"))][::2]:
        layer.register_forward_hook(stop)
    with pytest.raises(UserError, match=rf"The {part}'s .* none reaches .* the hook test_a_hook"):
        check(backend)


@pytest.mark.parametrize("library", ["comfy", "diffusers"])
def test_an_attention_kernel_whose_backward_pass_gives_nan_is_named(library, monkeypatch):
    sound = F.scaled_dot_product_attention

    def faulty(*args, **kwargs):
        factor = torch.nan if torch.backends.cuda.flash_sdp_enabled() else 1
        return with_gradient_times(factor, sound(*args, **kwargs))

    monkeypatch.setattr(F, "scaled_dot_product_attention", faulty)
    with pytest.raises(UserError, match=r"NaN.* without PyTorch's fused attention kernel"):
        check(backend_of(library, checkpoint_of("SD1")))


def test_an_autograd_error_names_the_patch_that_causes_it_and_no_other(demo, run, monkeypatch):
    with torch.inference_mode():
        gain = torch.ones(1)

    class Gain:
        def __call__(self, hidden, _options):
            return hidden * gain

    free_u = node("freelunch.FreeU_V2", demo.model, 1.3, 1.4, 0.9, 0.2)  # on no block of this width
    model = patched(free_u, "set_model_attn2_output_patch", Gain())
    with pytest.raises(
        UserError, match=r"Inference tensors cannot.* the patch test_an_"
    ) as refusal:
        run(ComfyBackend(model, demo.clip, demo.vae))
    assert "FreeU" not in str(refusal.value)


def test_without_patches_the_weights_format_is_named(monkeypatch):
    backend = backend_of("comfy", checkpoint_of("SD1", dtype=torch.bfloat16))
    linear = F.linear

    def rounding(x, *rest):
        return with_gradient_times(1 if x.dtype == torch.float32 else 0.5, linear(x, *rest))

    monkeypatch.setattr(F, "linear", rounding)
    with pytest.raises(UserError, match=r"no patch .* torch.bfloat16 weights"):
        check(backend)


def test_an_error_that_is_not_the_gradients_is_left_as_it_is(demo, run):
    def misshapen(hidden, _options):
        return hidden @ torch.ones(3, 3)

    model = patched(demo.model, "set_model_attn2_output_patch", misshapen)
    with pytest.raises(RuntimeError, match=r"shapes|size"):
        run(ComfyBackend(model, demo.clip, demo.vae))


def test_the_check_and_the_trials_take_under_2_percent_of_the_shortest_default_run(demo):
    backend, passes = ComfyBackend(*demo), {"forward": 0, "backward": 0}

    def count(_module, _inputs, output):
        passes["forward"] += len(output)
        passes["backward"] += len(output) * output.requires_grad

    with backend.denoiser.register_forward_hook(count), backend.loaded(gradients=True):
        checked = backend.check_gradient()
    assert passes == {"forward": checked.forward + 1, "backward": checked.backward + 1}
    one_concept = FAST.least_steps * FAST.batch_size
    assert cost(passes) < 0.02 * cost({"forward": one_concept, "backward": one_concept})


@pytest.mark.parametrize("library", ["comfy", "diffusers"])
def test_cudnns_attention_is_off_in_every_pass_that_has_a_backward(library, monkeypatch):
    with monkeypatch.context() as windows_with_cuda:  # where both hosts prefer it
        windows_with_cuda.setattr(torch.cuda, "is_available", lambda: True)
        windows_with_cuda.setattr(comfy.model_management, "WINDOWS", True)
        preferring = runpy.run_path(comfy.ops.__file__, run_name="comfy.ops_again")[
            "scaled_dot_product_attention"
        ]
    monkeypatch.setattr(comfy.ops, "scaled_dot_product_attention", preferring)
    sound, allowed = F.scaled_dot_product_attention, []

    def watched(*args, **kwargs):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return sound(*args, **kwargs)

    monkeypatch.setattr(F, "scaled_dot_product_attention", watched)
    checkpoint = checkpoint_of("SD1")
    model = patched(checkpoint.model, "set_model_attn1_replace", hosts_attention, "input", 1)
    backend = backend_of(library, checkpoint._replace(model=model))
    backend.resolution = 384  # the host leaves small inputs to PyTorch's choice
    with backend.loaded_as(True, Plan(1, checkpointing=True)):
        trainer = random_trainer(backend, concepts=1)
        trainer.set_gradients(trainer.draw(replace(trainer.recipe, batch_size=1)))
    assert set(allowed) == {False}
    assert comfy.ops.scaled_dot_product_attention is preferring
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_token_merging_passes_where_its_sums_never_repeat_and_keeps_its_fingerprint(monkeypatch):
    """As on CUDA, where `scatter_reduce` adds in whichever order its threads arrive."""
    scatter_reduce, shuffler = torch.Tensor.scatter_reduce, torch.Generator().manual_seed(0)

    def in_any_order(self, dim, index, source, reduce):
        order = torch.randperm(source.shape[-2], generator=shuffler)
        return scatter_reduce(self, dim, index[..., order, :], source[..., order, :], reduce=reduce)

    monkeypatch.setattr(torch.Tensor, "scatter_reduce", in_any_order)
    model, *rest = checkpoint_of("SD1")
    merging = node("tomesd.TomePatchModel", model, 0.5)
    before = ComfyBackend(merging, *rest, 128).fingerprint()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)  # the patch draws from the global generator
        checked = check(ComfyBackend(merging, *rest, 128))
    assert checked.mismatch < 0.05 + 3 * checked.noise
    assert ComfyBackend(merging, *rest, 128).fingerprint() == before
