"""The loss, its gradient and the exact weights, against independent calculations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.benchmarks._steps import random_trainer
from concept_discovery.kernels.concepts.discovery.loop import has_converged
from concept_discovery.kernels.concepts.discovery.parameters import onto_simplex
from concept_discovery.kernels.concepts.discovery.trainer import Trainer
from concept_discovery.kernels.concepts.editing import merge
from concept_discovery.kernels.concepts.sequential_test import solve_weights
from concept_discovery.kernels.concepts.weights import grams_of
from concept_discovery.kernels.diffusion.denoiser import add_noise

RECIPES = [{}, {"method": "paper"}, {"method": "paper", "sum_to_one": True}]


@pytest.fixture
def backend(demo):
    backend = ComfyBackend(*demo)
    with torch.inference_mode(), backend.loaded(gradients=True):  # as inside a node
        yield backend


def on_simplex(objective, size):
    """The minimiser by SciPy's general solver."""
    return minimize(
        objective,
        np.full(size, 1 / size),
        bounds=[(0, 1)] * size,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-14,
    ).x


@pytest.mark.parametrize("recipe", RECIPES)
def test_gradients_match_finite_differences(backend, recipe):
    trainer = random_trainer(backend, concepts=2, **recipe)
    for learner, word in zip(trainer.learners, ("bag", "red"), strict=True):
        vectors = learner.vectors["l"].value.data
        vectors.lerp_(backend.word_vectors(word)["l"], 0.7)  # where the loss is steep
    batch = trainer.draw(trainer.recipe, "test")
    trainer.set_gradients(batch)
    for tensor, gradient in [(p.data, p.grad.clone()) for p in trainer.learned]:
        step, losses = 2e-3 * gradient / gradient.norm(), []
        for move in (step, -2 * step):
            tensor += move
            losses.append(trainer.set_gradients(batch))
        tensor += step
        assert (losses[0] - losses[1]) / 4e-3 == pytest.approx(
            float(gradient.norm()), rel=0.01, abs=5e-5
        )  # fp32 losses


@pytest.mark.parametrize(("recipe", "paired"), [*((each, False) for each in RECIPES), ({}, True)])
def test_the_loss_is_equation_11_with_every_score_computed(backend, recipe, paired):
    trainer = random_trainer(backend, concepts=3, **recipe)
    if paired:  # the last concept is a look, which every picture has at weight 1
        trainer.weights[:, 2] = 1
    batch = trainer.draw(trainer.recipe, "test")
    latents = [example.latent for example in batch.examples]
    noised = add_noise(backend, latents, torch.stack(batch.noise), batch.levels)

    @torch.no_grad()
    def score(prompt):
        conditioning = backend.encode_prompts([prompt] * len(batch))
        return backend.predict_noise(noised.noisy, noised.sigma, conditioning)

    unconditional = score("")
    composed = unconditional.clone()
    for k, prompt in enumerate(batch.prompts(trainer.concepts())[:3]):
        composed += trainer.weights.data[batch.rows, k].view(-1, 1, 1, 1) * (
            score(prompt) - unconditional
        )
    errors = (noised.noise - composed).square().mean((1, 2, 3))
    expected = errors.mean() if recipe else errors.log().mean()
    assert trainer.set_gradients(batch) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize(("recipe", "passes"), list(zip(RECIPES, (1, 6, 5), strict=True)))
def test_a_picture_costs_one_pass_where_the_paper_takes_k_plus_one(backend, recipe, passes):
    trainer, rows = random_trainer(backend, concepts=5, **recipe), []
    with backend.denoiser.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        trainer.step()
    assert sum(rows) == passes * len(trainer.draw(trainer.recipe)) == trainer.denoiser.backward


def test_merged_concepts_are_each_trained_further_in_their_own_templates(
    run, pictures, monkeypatch
):
    templates, trained = ("a drawing of {}", "a statue of {}"), set()
    sets = (
        run(pictures=own, num_concepts=1, steps=1, templates=(template,)).concepts
        for own, template in zip((pictures[:3], pictures[3:]), templates, strict=True)
    )
    merged = merge(*sets)
    step = Trainer.set_gradients

    def watched(trainer, batch):
        trained.add(tuple(template for _, template in batch.templates))
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "set_gradients", watched)
    run(start=merged, steps=2)
    assert trained == {templates}


def test_the_gram_matrix_gives_the_loss_of_any_weights_that_sum_to_one(backend):
    trainer, generator = random_trainer(backend, concepts=3), torch.Generator().manual_seed(0)
    noise = torch.randn(1, 4, 8, 8, generator=generator)
    latent = trainer.dataset.views[0][0].latent
    weights, prompts = torch.tensor([0.2, 0.7, 0.1]), torch.arange(3)
    with torch.no_grad():
        text = backend.encode_prompts([("a ", each.vectors) for each in trainer.concepts()])
        noised = add_noise(backend, [latent], noise, -2 * backend.sigmas[[500]].log())
        grams = grams_of(trainer.denoiser, noised, text, prompts[None])
        sigma = backend.sigmas[500]
        noisy = (latent.values + sigma * noise).repeat(3, 1, 1, 1).to(backend.device)
        scores = backend.predict_noise(noisy, sigma.repeat(3).to(backend.device), text).cpu()
    loss = (noise - torch.tensordot(weights, scores, 1)).square().mean()
    assert float(weights @ grams[0].float() @ weights) == pytest.approx(float(loss), rel=1e-4)


@given(st.integers(0, 10_000), st.integers(1, 7), st.booleans(), st.sampled_from([0, 3, 30]))
def test_exact_weights_are_as_good_as_scipys(seed, size, twins, shared):
    rng = np.random.default_rng(seed)
    residuals = rng.normal(size=(size, 20)) + shared * rng.normal(size=20)
    residuals[0] = residuals[-1 if twins else 0]
    gram = residuals @ residuals.T / np.square(residuals).sum()
    ours = solve_weights(torch.tensor(gram)[None])[0].double().numpy()
    theirs = on_simplex(lambda w: w @ gram @ w, size)
    assert ours.min() >= 0
    assert ours.sum() == pytest.approx(1)
    assert ours @ gram @ ours <= theirs @ gram @ theirs + 1e-7


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=6))
def test_projection_finds_the_nearest_point_of_the_simplex(values):
    nearest = on_simplex(lambda w: np.square(w - values).sum(), len(values))
    assert onto_simplex(torch.tensor([values]))[0].tolist() == pytest.approx(nearest, abs=1e-4)


@given(st.floats(1e-3, 1e3), st.floats(0, 10))
def test_convergence_depends_on_the_shape_of_the_curve_and_not_its_scale(scale, floor):
    def curve(*values):
        return scale * (floor + torch.tensor(values, dtype=torch.float64))

    assert has_converged(curve(1, 0.4, 0.39, 0.395, 0.385))
    assert not has_converged(curve(1, 0.45, 0.36, 0.31))
    assert not has_converged(curve(1))
