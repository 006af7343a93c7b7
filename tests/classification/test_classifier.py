from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.demo.families import TINY_WIDTHS, random_checkpoint
from concept_discovery.demo.garments import GARMENTS, TINTS
from concept_discovery.demo.scenes import scenes
from concept_discovery.formats.library import load_concepts
from concept_discovery.kernels.concepts.classification import classifier
from concept_discovery.kernels.concepts.classification.classifier import Classifier, Named, classify
from concept_discovery.kernels.concepts.classification.predictions import NO_MATCH, NOT_SURE
from concept_discovery.kernels.concepts.classification.settings import ClassifierSettings
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.concepts.editing import merge, renamed
from concept_discovery.kernels.concepts.sequential_test import SequentialTest
from concept_discovery.kernels.concepts.weights import FIRST_ROUND, shared_draws
from concept_discovery.kernels.diffusion.denoiser import sigma_at
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.pictures import square

THREE = ("trousers", "sneaker", "bag")
DEFAULTS = ClassifierSettings()


def scipy_weights(residuals, roles=None):
    """SLSQP on the loss itself, for residuals [draws, concepts, values]."""
    scaled = residuals / np.sqrt(np.square(residuals).mean((1, 2), keepdims=True))
    count = residuals.shape[1]
    members = np.ones((1, count)) if roles is None else 1.0 * (roles == np.unique(roles)[:, None])
    return minimize(
        lambda w: np.square(np.einsum("k,dkv->dv", w, scaled)).mean(),
        np.full(count, 1 / count),
        method="SLSQP",
        jac="3-point",
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda w: members @ w - 1 / len(members)},
        options={"ftol": 1e-15, "maxiter": 500},
    ).x


def share_right(predictions, garments):
    return np.mean([v.label == GARMENTS[g] for v, g in zip(predictions, garments, strict=True)])


@given(st.integers(0, 10_000), st.integers(2, 7), st.booleans())
def test_exact_weights_agree_with_scipy_also_for_twin_concepts(seed, count, twins):
    random = np.random.default_rng(seed)
    residuals = random.normal(size=(4, 1, 40)) + 0.5 * random.normal(size=(4, count, 40))
    if twins:
        residuals[:, 1] = residuals[:, 0]
    grams = torch.tensor(residuals @ residuals.transpose(0, 2, 1))
    ours = SequentialTest(torch.arange(count), torch.zeros(count), grams).weights().numpy()
    theirs = scipy_weights(residuals)
    if twins:  # only their sum is determined
        ours, theirs = (np.r_[w[:2].sum(), w[2:]] for w in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@given(st.integers(0, 10_000), st.lists(st.integers(1, 4), min_size=2, max_size=3))
def test_weights_of_several_roles_agree_with_scipy(seed, sizes):
    random, roles = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    residuals = random.normal(size=(4, 1, 40)) + 0.5 * random.normal(size=(4, len(roles), 40))
    grams = torch.tensor(residuals @ residuals.transpose(0, 2, 1))
    ours = SequentialTest(torch.arange(len(roles)), torch.tensor(roles), grams).weights()
    np.testing.assert_allclose(ours, scipy_weights(residuals, roles), atol=1e-4)


def test_signed_weights_rank_the_concepts_that_exact_weights_leave_at_zero():
    along = torch.tensor([[0.1, 1], [1, 1], [3, 1]], dtype=torch.float64)
    test = SequentialTest(torch.arange(3), torch.zeros(3), (along @ along.T)[None])
    assert test.weights().tolist() == [1, 0, 0]
    near, middle, far = test.signed_weights()
    assert near > middle > 0 > far
    assert near + middle + far == pytest.approx(1)


def test_weights_from_the_model_agree_with_scipy_on_hand_made_passes(
    demo_backend, words, unseen_set
):
    concepts = words("shirt", "coat", "pullover")
    concepts = merge(concepts, words("shirt"))
    pictures = unseen_set(["shirt", "coat"], each=2, seed=0).pictures
    results = classify(demo_backend, concepts, pictures, replace(DEFAULTS, max_draws=FIRST_ROUND))
    latents = demo_backend.encode_pictures(pictures)
    noise, levels = shared_draws(range(FIRST_ROUND), latents.shape[1:], seed=0)
    sigma = sigma_at(demo_backend, levels)
    with demo_backend.loaded(gradients=False):
        texts = [[f"a photo of a {word}"] for word in ("shirt", "coat", "pullover", "shirt")]
        prompts = [demo_backend.encode_prompts([text] * FIRST_ROUND) for text in texts]
        for latent, prediction in zip(latents, results.predictions, strict=True):
            noisy = latent + sigma.view(-1, 1, 1, 1) * noise
            residuals = [demo_backend.predict_noise(noisy, sigma, each) - noise for each in prompts]
            first, coat, pullover, twin = scipy_weights(
                torch.stack(residuals, dim=1).flatten(2).double().numpy()
            )
            assert prediction.weights == pytest.approx([first + twin, coat, pullover, 0], abs=0.01)


def test_known_concepts_label_unseen_pictures_and_clear_ones_cost_least(
    demo_backend, words, unseen_set
):
    five = (*THREE, "dress", "coat")
    drawn = unseen_set(five, each=6, seed=1)
    predictions = classify(demo_backend, words(*five), drawn.pictures, DEFAULTS).predictions
    assert share_right(predictions, drawn.garments) >= 0.85
    passes = [prediction.passes for prediction in predictions]
    assert min(passes) == 5 * FIRST_ROUND < max(passes)
    assert np.mean(passes) < 720 / 20
    for prediction in predictions:
        assert min(prediction.weights) >= 0
        assert sum(prediction.weights) == pytest.approx(1)
        assert prediction.confidence == pytest.approx(max(prediction.weights))


@pytest.mark.parametrize("margins", [(128, 0, 0, 0), (0, 0, 0, 128)], ids=["wide", "tall"])
def test_a_garment_outside_the_central_square_is_labelled(demo, words, unseen_set, margins):
    """At 112 px it is as large in its bucket as the garments that the model learned from."""
    drawn, backend = unseen_set(THREE, each=4, seed=10), ComfyBackend(*demo, 112)
    pictures = F.pad(drawn.pictures, margins)
    assert not square(pictures, 64).any()
    predictions = classify(backend, words(*THREE), pictures, DEFAULTS).predictions
    assert share_right(predictions, drawn.garments) >= 0.75


def test_a_result_does_not_depend_on_the_other_pictures(
    demo_backend, words, unseen_set, monkeypatch
):
    concepts = words("shirt", "coat", "pullover", "tshirt")
    pictures = list(unseen_set(concepts.names, each=2, seed=2).pictures)
    together = classify(demo_backend, concepts, pictures, DEFAULTS).predictions
    monkeypatch.setattr(classifier, "CHUNK", 3)
    mixed = classify(demo_backend, concepts, [torch.ones(3, 90, 200), *pictures[::-1]], DEFAULTS)
    (alone,) = classify(demo_backend, concepts, pictures[:1], DEFAULTS).predictions
    for first, second in [
        (together[0], alone),
        *zip(together, mixed.predictions[:0:-1], strict=True),
    ]:
        assert (first.label, first.passes) == (second.label, second.passes)
        assert first.weights == pytest.approx(second.weights, abs=1e-3)


def test_a_stream_is_read_only_one_chunk_ahead(demo_backend, words, monkeypatch):
    monkeypatch.setattr(classifier, "CHUNK", 4)
    names = [str(number) for number in range(1000)]
    stream = (Named(name, torch.zeros(3, 64, 64)) for name in names)
    next(Classifier(demo_backend, words(*THREE), DEFAULTS, names).predictions(stream))
    assert next(stream).name == "4"


def test_pictures_of_other_things_can_be_labelled_no_match(demo_backend, words, unseen_set):
    settings = replace(DEFAULTS, allow_no_match=True)
    inside, outside = unseen_set(THREE, each=4, seed=3), unseen_set(["coat"], each=12, seed=3)
    predictions = classify(demo_backend, words(*THREE), inside.pictures, settings).predictions
    assert share_right(predictions, inside.garments) > 0.8
    predictions = classify(demo_backend, words(*THREE), outside.pictures, settings).predictions
    assert sum(prediction.label == NO_MATCH for prediction in predictions) >= 10
    assert [sum(prediction.weights) for prediction in predictions] == pytest.approx([1] * 12)


def test_a_single_concept_is_weighed_against_the_empty_prompt(demo_backend, words, unseen_set):
    drawn = unseen_set(["trousers", "sneaker"], each=3, seed=4)
    predictions = classify(demo_backend, words("sneaker"), drawn.pictures, DEFAULTS).predictions
    expected = ["sneaker" if GARMENTS[g] == "sneaker" else NO_MATCH for g in drawn.garments]
    assert [prediction.label for prediction in predictions] == expected


def test_low_confidence_can_be_labelled_not_sure(demo_backend, words, unseen_set):
    concepts = words("shirt", "coat", "pullover")
    pictures = unseen_set(concepts.names, each=3, seed=5).pictures
    predictions = classify(
        demo_backend, concepts, pictures, replace(DEFAULTS, min_confidence=0.9)
    ).predictions
    unsure = [prediction.label == NOT_SURE for prediction in predictions]
    assert unsure == [prediction.confidence < 0.9 for prediction in predictions]
    assert 0 < sum(unsure) < len(unsure)


def test_a_picture_gets_a_subject_and_a_look(demo_backend, words, unseen_set):
    drawn = unseen_set(THREE, each=4, seed=6)
    results = classify(demo_backend, words(*THREE, looks=TINTS), drawn.pictures, DEFAULTS)
    truth = [f"{GARMENTS[g]} + {list(TINTS)[t]}" for g, t in zip(*drawn[1:], strict=True)]
    assert np.mean(np.array(results.report["labels"]) == truth) >= 0.75
    assert sum(results.predictions[0].weights[:3]) == pytest.approx(0.5)
    bags = [n for n, label in enumerate(results.report["labels"]) if label.startswith("bag")]
    assert results.with_label("<bag>") == bags != []
    subject, look = results.predictions[0].label.split(" + ")
    assert 0 in results.with_label(f"{look} + {subject}")


def test_a_plus_in_a_name_does_not_make_it_two_labels(demo_backend, words, unseen_set):
    drawn = unseen_set(THREE, each=4, seed=6)
    concepts = words(*THREE, looks=TINTS)
    plain = classify(demo_backend, concepts, drawn.pictures, DEFAULTS)
    subject, look = plain.predictions[0].joined
    other = next(name for name in THREE if name != subject)
    names = {subject: "salt", look: "pepper", other: "salt + pepper"}
    results = classify(demo_backend, renamed(concepts, names), drawn.pictures, DEFAULTS)
    for old, new in names.items():
        assert (
            results.with_label(new) == results.with_label(f"<{new}>") == plain.with_label(old) != []
        )
    assert results.with_label("<salt> + <pepper>") == plain.with_label(f"{subject} + {look}")
    assert results.with_label("pepper + salt + pepper") == plain.with_label(f"{other} + {look}")


def test_a_probes_class_or_doubt_replaces_the_concepts_in_a_label(demo_backend, words, unseen_set):
    drawn = unseen_set(["trousers", "bag"], each=2, seed=6)
    classes = ["salt" if GARMENTS[each] == "bag" else "salt + pepper" for each in drawn.garments]
    names = [f"{each}/{number}.png" for number, each in enumerate(classes)]
    concepts = renamed(words("trousers", "bag"), {"trousers": "salt"})
    results = classify(demo_backend, concepts, drawn.pictures, replace(DEFAULTS, probe=True), names)
    for label in ("salt", "salt + pepper"):
        assert results.with_label(label) == [n for n, each in enumerate(classes) if each == label]
    with pytest.raises(UserError, match="There is no label 'pepper'"):
        results.with_label("pepper")
    unsure = replace(DEFAULTS, min_confidence=1)
    doubted = classify(demo_backend, words("tshirt", "shirt", "coat"), drawn.pictures, unsure)
    assert doubted.with_label(NOT_SURE)
    for label in doubted.labels:
        assert {doubted.predictions[n].label for n in doubted.with_label(label)} <= {label}


def test_a_picture_of_two_parts_shares_its_weight_between_them(demo, words, unseen_set):
    parts = words("trousers", "sneaker", "bag", "tshirt", role="part")
    pictures, truth = scenes(parts.names, count=3, each=2, side=128, seed=8)
    backend = ComfyBackend(*demo, 128)
    predictions = classify(backend, parts, pictures, replace(DEFAULTS, max_draws=5)).predictions
    weights = torch.tensor([prediction.weights for prediction in predictions])
    assert (weights * truth.any((2, 3))).sum(1).mean() > 0.7
    assert [v.label for v in predictions] == [parts.names[k] for k in weights.argmax(1)]


def test_the_probe_learns_the_subfolders_and_labels_the_loose_pictures(
    demo_backend, words, unseen_set
):
    drawn = unseen_set(["sneaker", "boot", "tshirt", "coat"], each=6, seed=7)
    kinds = ["shoes" if GARMENTS[g] in ("sneaker", "boot") else "tops" for g in drawn.garments]
    names = [f"{kind}/{n}.png" if n % 2 else f"{n}.png" for n, kind in enumerate(kinds)]
    concepts, settings = words("sandal", "shirt", "pullover"), replace(DEFAULTS, probe=True)
    results = classify(demo_backend, concepts, drawn.pictures, settings, names)
    assert results.report["labels"] == kinds
    assert results.probe_accuracy > 0.8
    assert {prediction.passes for prediction in results.predictions} == {3 * settings.draws}
    assert [prediction.given for prediction in results.predictions[:2]] == ["", kinds[1]]


def test_the_probe_tells_two_classes_apart_with_one_concept(demo_backend, words, unseen_set):
    drawn = unseen_set(["sneaker", "trousers"], each=4, seed=9)
    kinds = [GARMENTS[g] for g in drawn.garments]
    names = [f"{kind}/{n}.png" for n, kind in enumerate(kinds)]
    settings = replace(DEFAULTS, probe=True)
    results = classify(demo_backend, words("sneaker"), drawn.pictures, settings, names)
    assert results.report["labels"] == kinds


@pytest.mark.parametrize("family", ["SD2", "SDXL"])
def test_other_families_and_concepts_of_several_vectors_work(family):
    backend = ComfyBackend(*random_checkpoint(family, v_prediction=family == "SD2"), resolution=64)
    found = (Concept(text, backend.word_vectors(text)) for text in ("cat", "old red barn"))
    concepts = ConceptSet.without_pictures(family, *found)
    with torch.inference_mode():
        (prediction,) = classify(backend, concepts, [torch.ones(3, 50, 70)], DEFAULTS).predictions
    assert prediction.label == concepts.names[np.argmax(prediction.weights)]


def test_embeddings_from_other_tools_work(samples, monkeypatch):
    monkeypatch.setitem(TINY_WIDTHS, "SD1", {"l": 768})
    files = ("a1111_sd1_overall_detail.pt", "diffusers_sd1_birb_style.bin")
    concepts = merge(*(load_concepts(samples / "embeddings" / name) for name in files))
    backend = ComfyBackend(*random_checkpoint("SD1"), resolution=64)
    (prediction,) = classify(backend, concepts, [torch.ones(3, 64, 64)], DEFAULTS).predictions
    assert prediction.label == concepts.names[np.argmax(prediction.weights)]


@pytest.mark.parametrize(
    ("family", "names", "settings", "message"),
    [
        ("SDXL", None, {}, "for SDXL, but the model is SD1"),
        ("SD1", ["a", "b", "c"], {}, "2 pictures but 3 names"),
        ("SD1", None, {"probe": True}, "two classes or more, but has 0"),
        ("SD1", ["cats/1.png", "2.png"], {"probe": True}, "but has 1"),
        ("SD1", None, {"max_draws": -1}, "max_draws"),
        ("SD1", None, {"min_confidence": 80}, "from 0 to 1"),
    ],
)
def test_bad_input_says_what_to_change(demo_backend, words, family, names, settings, message):
    concepts, pictures = replace(words(*THREE), family=family), torch.zeros(2, 3, 64, 64)
    with pytest.raises(UserError, match=message):
        classify(demo_backend, concepts, pictures, ClassifierSettings(**settings), names)
