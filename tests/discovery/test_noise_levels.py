"""A noise level means the same on every schedule, and samples are drawn as the user sets."""

import math

import comfy.k_diffusion.sampling
import comfy.latent_formats
import pytest
import torch
from diffusers import LCMScheduler
from hypothesis import given
from hypothesis import strategies as st
from patches import node

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.diffusers.diffusion import DiffusersBackend
from concept_discovery.benchmarks._steps import random_trainer
from concept_discovery.demo.families import random_checkpoint
from concept_discovery.demo.to_diffusers import to_diffusers
from concept_discovery.formats.finished_runs import ResultFolder
from concept_discovery.kernels.concepts.discovery.settings import FAST, PAPER, Settings
from concept_discovery.kernels.diffusion.backend import Sampling
from concept_discovery.kernels.diffusion.denoiser import Denoiser, sigma_at
from concept_discovery.kernels.diffusion.noise import SCORING
from concept_discovery.kernels.diffusion.sampling import sample
from concept_discovery.kernels.errors import UserError

# Each range, and the part of Stable Diffusion's timesteps that the published figures were made on.
RANGES = [
    (PAPER.levels, 0.0, 1.0),
    (FAST.levels, 0.15, 0.95),
    (SCORING, 0.4, 0.9),
]
SCHEDULES = {
    "playground": ("ModelSamplingContinuousEDM", "edm_playground_v2.5", 80, 0.002),
    "EDM v": ("ModelSamplingContinuousEDM", "v_prediction", 120, 0.002),
    "zero terminal SNR": ("ModelSamplingDiscrete", "v_prediction", True),
    "LCM": ("ModelSamplingDiscrete", "lcm", False),
    "ordinary": ("ModelSamplingDiscrete", "eps", False),
}


def on_schedule(demo, name):
    kind, *values = SCHEDULES[name]
    return ComfyBackend(node(f"model_advanced.{kind}", demo.model, *values), demo.clip, demo.vae)


def seen_by_the_host(backend, monkeypatch):
    """A list that gets the sigmas of every pass, in the host's own units."""
    apply_model, sigmas = backend.model.model.apply_model, []

    def watched(noisy, sigma, **options):
        sigmas.append(sigma.cpu())
        return apply_model(noisy, sigma, **options)

    monkeypatch.setattr(type(backend.model.model), "apply_model", staticmethod(watched))
    return sigmas


@given(st.sampled_from(RANGES), st.lists(st.floats(0, 1, width=32), min_size=1))
def test_on_the_ordinary_schedule_the_levels_are_even_over_its_timesteps(demo, case, shares):
    (levels, low, high), backend, shares = case, ComfyBackend(*demo), torch.tensor(shares)
    steps = ((low + (high - low) * shares) * 1000).long().clamp(max=999)
    assert sigma_at(backend, levels.at(shares)).equal(backend.sigmas[steps])


@pytest.mark.parametrize("name", ["playground", "EDM v", "zero terminal SNR"])
def test_training_sees_the_same_signal_to_noise_ratios_on_every_schedule(demo, name, monkeypatch):
    def log_snrs(backend):
        with backend.loaded(gradients=True), monkeypatch.context() as watching:
            sigmas = seen_by_the_host(backend, watching)
            random_trainer(backend, concepts=3).validation_losses()
        signal = backend.model.get_model_object("model_sampling").sigma_data
        return 2 * (signal / torch.cat(sigmas)).log()

    ordinary = log_snrs(ComfyBackend(*demo))
    assert -4.79 < ordinary.min() < -4 and 1 < ordinary.max() < 1.58
    torch.testing.assert_close(log_snrs(on_schedule(demo, name)), ordinary, atol=0.015, rtol=0)


def test_playgrounds_latents_are_in_its_own_format_before_it_is_ever_loaded(demo):
    backend = on_schedule(demo, "playground")
    pictures = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        raw = demo.vae.encode(pictures.movedim(1, -1))
        decoded = demo.vae.decode(raw).movedim(-1, 1)
    own = comfy.latent_formats.SDXL_Playground_2_5()
    latents = backend.encode_pictures(pictures)
    torch.testing.assert_close(latents, (raw - own.latents_mean) / own.latents_std)
    torch.testing.assert_close(backend.decode_latents(latents), decoded, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("cfg", [1, 2.5])
def test_samples_start_at_the_models_greatest_sigma_and_match_the_hosts_euler(
    demo, name, cfg, monkeypatch
):
    backend, noise = (
        on_schedule(demo, name),
        torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(0)),
    )
    schedule, denoiser = backend.model.get_model_object("model_sampling"), Denoiser(backend)
    with backend.loaded(gradients=False):
        seen = seen_by_the_host(backend, monkeypatch)
        ours = sample(denoiser, [["a bag"]], noise, Sampling(4, cfg))[0]
        sigmas = torch.tensor([*(each[0] for each in seen), 0])
        texts = [backend.encode_prompts([[text]]) for text in ("", "a bag")]

        def guided(x, sigma):
            return torch.lerp(*(backend.model.model.apply_model(x, sigma, **t) for t in texts), cfg)

        first = noise.to(backend.device) * math.hypot(schedule.sigma_data, schedule.sigma_max)
        theirs = comfy.k_diffusion.sampling.sample_euler(
            guided, first, sigmas.to(first), disable=True
        )
    assert sigmas[0] == schedule.sigma_max
    assert (sigmas[1:4] / schedule.sigma_data).tolist() == pytest.approx([4.1, 1.62, 0.7], rel=0.05)
    assert denoiser.forward == (4 if cfg == 1 else 8)
    torch.testing.assert_close(ours * schedule.sigma_data, theirs.cpu(), atol=5e-3, rtol=1e-3)


def test_a_model_that_says_it_is_distilled_is_sampled_so_unless_the_user_says_otherwise(demo):
    pipeline = to_diffusers(random_checkpoint("SD1"))
    assert DiffusersBackend(pipeline).sampling == ComfyBackend(*demo).sampling == Sampling(16, 5)
    pipeline.scheduler = LCMScheduler.from_config(pipeline.scheduler.config)
    own = on_schedule(demo, "LCM").sampling
    assert DiffusersBackend(pipeline).sampling == Settings().sampling(own) == Sampling(4, 1)
    assert Settings(sample_cfg=1.5).sampling(own) == Sampling(4, 1.5)


def test_the_sampler_settings_reach_previews_and_samples_and_change_no_training(run, tmp_path):
    def found(results=None, **sampler):
        seen = []
        options = {"num_concepts": 1, "steps": 21, "samples": 1, "observe": seen.append}
        discovery = run(results=results, **options, **sampler)
        return discovery, [each.preview for each in seen if each.preview is not None]

    results = ResultFolder(tmp_path)
    (usual, previews), (few, rough) = found(results), found(sample_steps=3, sample_cfg=1)
    assert not previews[0].equal(rough[0]) and not usual.samples.equal(few.samples)
    assert usual.evaluations["forward"] - few.evaluations["forward"] == 2 * (8 + 16) - (3 + 3)
    assert usual.concepts.concepts[0].vectors["l"].equal(few.concepts.concepts[0].vectors["l"])
    again, none = found(results, sample_steps=3, sample_cfg=1)
    assert again.samples.equal(few.samples) and not none
    assert again.concepts.concepts[0].thumbnail.equal(few.samples[0, 0])


@pytest.mark.parametrize(
    "wrong", [{"sample_steps": -1}, {"sample_cfg": math.nan}, {"sample_cfg": 1e9}]
)
def test_sampler_settings_out_of_range_are_refused(wrong):
    with pytest.raises(UserError, match=next(iter(wrong))):
        Settings(**wrong)
