"""Looks, pairs, numbers of concepts and edited sets, on the demo model."""

from unittest.mock import patch

import pytest
import torch
from outcomes import assert_same, grouped

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.demo.scenes import word_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.concepts.discovery.continuation import continuing
from concept_discovery.kernels.concepts.discovery.settings import Settings
from concept_discovery.kernels.concepts.discovery.trainer import Trainer
from concept_discovery.kernels.concepts.editing import subset
from concept_discovery.kernels.concepts.prompts import parse_words
from concept_discovery.kernels.concepts.sources import read_sources
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.pictures import InMemory, resized
from concept_discovery.kernels.rng import generator_for


def test_a_subject_and_a_look_are_trained_at_full_weight_and_reported_as_halves(run):
    found = run(find="subjects and looks", num_concepts=4, looks=2, steps=2)
    assert found.report["roles"] == ["subject", "subject", "look", "look"]
    torch.testing.assert_close(found.concepts.weights.view(6, 2, 2).sum(2), torch.full((6, 2), 0.5))
    assert found.concepts.training["weights"].view(6, 2, 2).sum(2).eq(1).all()


def test_looks_are_trained_in_style_prompts(run):
    with patch.object(Trainer, "set_gradients", autospec=True) as step:
        assert run(find="looks").report["roles"] == ["look", "look"]
    templates = [each for call in step.call_args_list for _, each in call.args[1].templates]
    assert templates
    assert all(template.endswith("in the style of {}") for template in templates)


@pytest.mark.parametrize("method", ["fast", "paper"])
def test_zero_concepts_chooses_a_number(run, method):
    shapes = torch.zeros(2, 3, 64, 64)
    shapes[0, :, :32] = shapes[1, :, :, :20] = 1
    blots = torch.rand(8, 3, 4, 4, generator=generator_for("noise"))  # or they would be duplicates
    pictures = list(shapes.repeat(4, 1, 1, 1).lerp(resized(blots, 64, 64), 0.4))
    assert run(pictures=pictures, num_concepts=0, method=method, steps=1).concepts.names == [
        "c1",
        "c2",
    ]


def test_five_concepts_from_six_pictures_are_neither_empty_nor_twins(run):
    found = run(num_concepts=5, find="looks").concepts
    assert all(found.strongest_pictures(index) for index in range(5))
    assert torch.pdist(torch.cat([concept.vectors["l"] for concept in found.concepts])).min() > 0.02


def test_an_edited_set_is_trained_further_on_its_own_pictures_only(train, run, two_kinds):
    pictures, truth = two_kinds
    pictures = [*pictures, torch.ones(3, 64, 64)]
    groups = grouped(pictures, [*truth, -1])
    first = train(groups, words=("trousers", "bag"), templates=("a {}",)).concepts
    found = run(pictures=pictures, start=subset(first, [1]), steps=1).concepts
    assert found.weights[:, 0].tolist() == [*truth.tolist(), 0]
    assert found.settings["templates"] == ["a {}"]


@pytest.mark.parametrize(
    ("roles", "weights", "kept", "expected"),
    [
        ("ss", [[1, 0], [0.7, 0.3], [0.4, 0.6], [0, 1], [0, 0]], [1], [0, 0, 1, 1, 0]),
        ("sss", [[0.49, 0.48, 0.03], [1, 0, 0], [0, 0, 1]], [0, 1], [1, 1, 0]),
        ("ss", [[0.6, 0.1], [1.3, 0.7]], [0, 1], [1, 1]),  # the paper's free weights
        ("ssl", [[0.5, 0, 0.5], [0.1, 0.4, 0.5]], [1, 2], [0, 2]),
        ("ssl", [[0.5, 0, 0.5], [0.2, 0.3, 0.5]], [0, 1], [1, 1]),
        ("sl", [[1, 0], [0, 1]], [0, 1], [1, 1]),  # two sets, merged
    ],
)
def test_a_picture_is_left_out_if_an_edit_took_its_concept(
    demo, pictures, roles, weights, kept, expected
):
    vectors, named = ComfyBackend(*demo).word_vectors("bag"), {"s": "subject", "l": "look"}
    concepts = tuple(Concept(f"c{k}", vectors, named[role]) for k, role in enumerate(roles))
    sources = read_sources(InMemory(pictures[: len(weights)]))
    start = subset(ConceptSet("SD1", concepts, sources, torch.tensor(weights).float(), {}), kept)
    assert continuing(start, sources).members.sum(1).tolist() == expected


def test_settings_for_new_concepts_do_not_disturb_going_on(run):
    first = run(find="looks", vectors=2, steps=2).concepts
    assert_same(run(start=first, steps=2).concepts, run(find="looks", vectors=2).concepts)


def test_an_embedding_from_elsewhere_can_be_trained_as_a_look(demo, run):
    start = word_concepts(demo, "red")
    assert run(start=start, find="looks", steps=1).report["roles"] == ["look"]


@pytest.mark.parametrize(
    "settings", [{"method": "paper", "words": ("bag",)}, {"find": "subjects and looks"}]
)
def test_concepts_that_share_their_pictures_and_their_start_are_not_twins(run, settings):
    first, second = run(templates=("a {}",), steps=2, **settings).concepts.concepts
    assert not first.vectors["l"].allclose(second.vectors["l"], atol=1e-3)


def test_words_are_read_as_people_type_them():
    assert parse_words(" red bag,trousers ;\r\n\u00a0boot, ") == ("red bag", "trousers", "boot")


@pytest.mark.parametrize("method", ["fast", "paper"])
def test_a_concept_can_have_several_vectors_which_grow_apart(run, method):
    vectors = run(vectors=3, method=method, steps=2).concepts.concepts[0].vectors["l"]
    assert vectors.shape == (3, 64)
    assert torch.pdist(vectors).min() > 1e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"find": "subjects and looks", "num_concepts": 1}, "no room for both"),
        ({"find": "subjects and looks", "num_concepts": 3, "looks": 3}, "lower `looks`"),
        ({"vectors": 0}, "`vectors` must be 1 or more"),
        ({"words": ("embedding:mine",)}, "wire it to `concepts`"),
        ({"vectors": 80}, "32 at most"),
        ({"num_concepts": 1000}, "the limit is 256"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        Settings(**settings)
