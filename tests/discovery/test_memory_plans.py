"""A plan comes from trial passes, fits the memory there is, and never counts on an error."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.backends.live_tensors import Usage, usage_of
from concept_discovery.backends.memory import (
    GIB,
    HEADROOM,
    LARGEST_TENSOR,
    MIB,
    MOST_PASSES,
    WORKSPACE,
    Plan,
    Trials,
)
from concept_discovery.benchmarks import memory as counting
from concept_discovery.benchmarks._steps import random_trainer
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.model import load_checkpoint
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.kernels.errors import UserError

on_the_cpu = pytest.mark.skipif(
    torch.accelerator.is_available(), reason="Reads the CPU's allocator"
)


def with_room(backend, size, monkeypatch):
    """So many bytes beyond the weights and the allowance for libraries."""
    available = backend.resident_bytes(text_on_cpu=False) + WORKSPACE + size
    monkeypatch.setattr(backend, "available_memory", lambda: available)
    return backend


def allocators_peak(work):
    """By PyTorch's profiler, which sees every allocation inside the kernels too."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    return max(accumulate(each.nbytes() for each in sorted(events, key=lambda e: e.start_ns())))


@given(
    side=st.integers(8, 256),
    fixed=st.integers(1, 100 * MIB),
    for_a_pixel=st.integers(1, 400_000),
    for_a_pair=st.integers(0, 400),
    room=st.integers(200 * MIB, 200 * GIB),
)
def test_no_trial_overfills_and_the_plan_is_the_largest_that_fits(
    side, fixed, for_a_pixel, for_a_pair, room
):
    def peak(side):
        return max(fixed + for_a_pixel * side**2, for_a_pair * side**4)

    def run(side, bound):
        assert peak(side) <= min(bound + 1, room)
        return Usage(peak(side), largest=1)

    trials = Trials(side, run)
    assert trials.passes(room) == min(MOST_PASSES, room // (HEADROOM * peak(side)))
    assert sum(each**2 for each in trials.measured) < 8 * side**2


def test_a_micro_batch_makes_no_tensor_that_metal_would_refuse():
    assert Trials(8, lambda *_: Usage(GIB, largest=GIB)).passes(100 * GIB) == 3


@on_the_cpu
@pytest.mark.parametrize(
    ("library", "fused"), [("comfy", True), ("comfy", False), ("diffusers", False)]
)
def test_the_trials_and_a_step_stay_within_what_is_free(library, fused, monkeypatch):
    checkpoint, room = random_checkpoint("SD1"), 100 * MIB
    backend = (
        ComfyBackend(*checkpoint, 192)
        if library == "comfy"
        else DiffusersBackend(to_diffusers(checkpoint), resolution=192)
    )

    def work():
        with with_room(backend, room, monkeypatch).loaded(gradients=True):
            random_trainer(backend, concepts=2).step()

    with nullcontext() if fused else sdpa_kernel(SDPBackend.MATH):
        assert room / 3 < allocators_peak(work) < room
    assert (backend.plan.passes > 1) == fused


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_unfused_attention_is_counted_without_gradients_too(mode):
    with mode(), sdpa_kernel(SDPBackend.MATH):
        x = torch.ones(1, 2, 500, 8)
        usage = usage_of(lambda: scaled_dot_product_attention(x, x, x))
    assert usage.largest == 2 * 500 * 500 * 4 <= usage.peak / 2


def test_counting_lets_a_tensor_shed_its_class_as_gguf_layers_have_it_do():
    class Packed(torch.Tensor):
        pass

    packed, kinds = torch.ones(2).as_subclass(Packed), []
    usage_of(lambda: kinds.append(type(torch.Tensor(packed))))
    assert kinds == [torch.Tensor]


def test_the_scores_inside_metals_attention_are_counted():
    x = torch.ones(1, 8, 4096, 40, dtype=torch.float16, device="meta")
    usage = usage_of(lambda: torch.ops.aten._scaled_dot_product_attention_math_for_mps(x, x, x))
    assert usage.largest == 8 * 4096 * 4096 * 4 <= usage.peak / 3


def test_less_room_costs_the_micro_batch_then_the_activations_then_the_text_encoders(monkeypatch):
    backend, plans = ComfyBackend(*random_checkpoint("SDXL"), 192), []
    with pytest.raises(UserError, match="No resolution fits"):
        for step in range(100):
            with with_room(backend, round(100 * MIB * 0.8**step), monkeypatch).loaded(True):
                plans.append(backend.plan)
    ways = list(dict.fromkeys(replace(plan, passes=1) for plan in plans))
    assert ways == [Plan(1), Plan(1, True), Plan(1, True, True)]
    assert plans[0].passes > 1


def test_a_refusal_names_a_resolution_that_fits(monkeypatch):
    checkpoint = load_checkpoint()

    def backend(resolution):
        return with_room(ComfyBackend(*checkpoint, resolution), 18 * MIB, monkeypatch)

    with pytest.raises(UserError, match=r"SD1 at 512 px needs .* to \d+, which fits") as refusal:
        backend(512).loaded(gradients=True).__enter__()
    with backend(int(str(refusal.value).split()[-3][:-1])).loaded(gradients=True):
        pass


def test_a_backend_measures_once(demo):
    backend, passes = ComfyBackend(*demo), []
    with backend.denoiser.register_forward_hook(lambda *_: passes.append(1)):
        for _ in range(3):
            with backend.loaded(gradients=False):
                pass
    assert len(passes) == 1


def test_weights_that_are_cast_as_they_are_used_are_not_kept_a_second_time():
    checkpoint = load_checkpoint(torch.float16)
    checkpoint.model.set_model_compute_dtype(torch.float32)
    backend = ComfyBackend(*checkpoint)
    with backend.loaded(gradients=True):
        assert backend.plan.checkpointing


def test_a_real_size_step_on_the_smallest_card_takes_what_was_planned():
    backend = counting.real_size("SD1")
    with counting.on_card(backend, 4, "fast", concepts=1) as planned:
        counted = counting.step_bytes(backend, "fast", concepts=1)
    assert backend.plan == Plan(1)
    assert 0.8 < counted / planned < 1


def test_on_metal_no_trial_makes_a_tensor_that_it_would_refuse():
    def unfused(side, _bound):
        return Usage(96 * side**4, 32 * side**4)

    trials = Trials(128, unfused, most_in_a_tensor=LARGEST_TENSOR)
    assert trials.passes(room=40e9) == 0
    assert max(usage.largest for usage in trials.measured.values()) <= LARGEST_TENSOR
    assert Trials(128, unfused).passes(room=40e9) == 1
