"""Looks, pairs, parts, strays, words and regrouping, on the demo model."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import assert_same

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.benchmarks._garment_sets import drawn_garments
from concept_discovery.demo.garments import GARMENTS
from concept_discovery.demo.scenes import scenes, word_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.concepts.discovery import loop as course
from concept_discovery.kernels.concepts.discovery import regrouping
from concept_discovery.kernels.concepts.discovery.dataset import (
    BACKDROP,
    RAREST,
    Examples,
    Frame,
    cut_outs,
)
from concept_discovery.kernels.concepts.discovery.discover import sources_of, train
from concept_discovery.kernels.concepts.discovery.initialise import Seeds, continuing, seeds_of
from concept_discovery.kernels.concepts.discovery.regrouping import best_weights, regrouped
from concept_discovery.kernels.concepts.discovery.settings import Settings
from concept_discovery.kernels.concepts.editing import subset
from concept_discovery.kernels.concepts.grouping import Grouping
from concept_discovery.kernels.concepts.prompts import parse_words
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.pictures import square, uncropped
from concept_discovery.kernels.progress import unobserved
from concept_discovery.kernels.rng import generator_for
from concept_discovery.sheets.discovery import discovery_sheet

NAMES = ["trousers", "bag"]


@pytest.fixture(scope="module")
def two_kinds(unseen_set):
    """Four pairs of trousers and four bags, and which each is."""
    data = unseen_set(NAMES, 4, seed=0)
    return list(data.pictures), (data.garments == GARMENTS.index("bag")).long()


def trained(demo, pictures, seeds, **settings):
    settings = Settings(**{"samples": 0, "steps": 1} | settings)
    backend, sources = ComfyBackend(*demo), sources_of(pictures)
    return train(backend, pictures, sources, seeds, settings, None, course.NoSnapshots())


def view(groups, role="subject"):
    return Grouping(role, groups, 0.05 + 0.9 * torch.eye(2)[groups], torch.ones(len(groups), 2))


def test_the_model_corrects_a_picture_that_the_features_were_unsure_of(demo, two_kinds):
    pictures, truth = two_kinds
    mistaken = view(truth.clone())
    mistaken.groups[0] = 1 - truth[0]
    mistaken.closeness[0] = torch.tensor([0.4, 0.6] if truth[0] == 0 else [0.6, 0.4])
    mistaken.typicality[0] = 0
    seeds = seeds_of([mistaken])
    found = trained(demo, pictures, seeds, steps=course.REGROUP_AT[0] + 1).concepts
    assert found.training["weights"].equal(torch.eye(2)[truth])
    assert found.weights.argmax(1).equal(truth)


def test_a_stray_picture_has_no_effect_on_any_concept(demo, two_kinds, monkeypatch):
    monkeypatch.setattr(course, "REGROUP_AT", [1])
    pictures, truth = two_kinds
    seeds = seeds_of([view(torch.cat([truth, torch.tensor([-1])]))])
    dark, light = (
        trained(demo, [*pictures, torch.full((3, 64, 64), shade)], seeds, steps=3)
        for shade in (0.2, 0.9)
    )
    assert_same(dark.concepts, light.concepts)
    assert dark.report["strays"] == ["picture 9"]
    assert (
        discovery_sheet(dark).height
        > discovery_sheet(trained(demo, pictures, seeds_of([view(truth)]))).height
    )


@pytest.mark.parametrize("count", [1, 2, 8])
def test_an_example_is_drawn_as_often_as_it_is_typical_of_all_that_it_trains(count):
    typicality = torch.tensor([[1, 1, 1], [1, 1, 0], [1, 0.25, 1], [0, 1, 1]])
    examples, held = (
        Examples(torch.empty(4), torch.empty(4), None, typicality),
        torch.tensor([[1, 1, 0]] * 4).bool(),
    )
    rows, generator = torch.arange(1, 4), generator_for(0)
    drawn = torch.cat([examples.drawn(rows, count, held, generator) for _ in range(4000 // count)])
    chances = torch.tensor([0, 1, 0.25, RAREST])
    torch.testing.assert_close(drawn.bincount() / 4000, chances / chances.sum(), atol=0.015, rtol=0)


def test_untypical_pictures_do_not_shape_a_concept_also_when_it_is_trained_further(demo, two_kinds):
    pictures, truth = two_kinds
    backend, sources = ComfyBackend(*demo), sources_of(pictures)
    for kind, name in enumerate(NAMES):
        typical = (truth == kind).float()[:, None]
        seeds = Seeds(["subject"], ["object"], torch.ones(8, 1), typicality=typical)
        start = replace(trained(demo, pictures, seeds).concepts, training=None)
        settings = Settings(steps=100, samples=0)
        further = continuing(start, sources, settings)
        found = train(backend, pictures, sources, further, settings, start, course.NoSnapshots())
        assert drawn_garments(demo, found.concepts, 8).eq(GARMENTS.index(name)).sum() >= 7


def test_a_new_picture_is_fully_typical(demo, two_kinds):
    pictures, _ = two_kinds
    seeds = Seeds(
        ["subject"], ["object"], torch.ones(2, 1), typicality=torch.tensor([[0.5], [0.25]])
    )
    start = trained(demo, pictures[:2], seeds).concepts
    further = continuing(start, sources_of(pictures[2::-1]), Settings())
    assert further.typicality.tolist() == [[1], [0.25], [0.5]]
    placed_anew = continuing(replace(start, weights=0 * start.weights), start.pictures, Settings())
    assert placed_anew.typicality.eq(1).all()


def test_only_the_most_doubtful_pictures_of_a_large_set_are_scored(demo, two_kinds, monkeypatch):
    pictures, truth = two_kinds
    grouping = view(truth)
    grouping.closeness[5] = 0.5
    every = trained(demo, pictures, seeds_of([grouping]))
    monkeypatch.setattr(regrouping, "MOST_SCORED", 1)
    few = trained(demo, pictures, seeds_of([grouping]))
    assert few.report["cost"] < every.report["cost"] / 2
    expected = torch.eye(2)[truth].index_copy(0, torch.tensor([5]), every.concepts.weights[5:6])
    torch.testing.assert_close(few.concepts.weights, expected, atol=1e-3, rtol=0)


def test_a_subject_and_a_look_are_trained_at_full_weight_and_reported_as_halves(run):
    found = run(find="subjects and looks", num_concepts=4, looks=2, steps=2)
    assert found.report["roles"] == ["subject", "subject", "look", "look"]
    torch.testing.assert_close(found.concepts.weights.view(6, 2, 2).sum(2), torch.full((6, 2), 0.5))
    assert found.concepts.training["weights"].view(6, 2, 2).sum(2).eq(1).all()


def test_looks_are_trained_in_style_prompts(demo, run):
    backend, texts = ComfyBackend(*demo), set()
    encode = backend.encode_prompts
    backend.encode_prompts = lambda prompts: texts.update(p[0] for p in prompts) or encode(prompts)
    assert run(backend, find="looks").report["roles"] == ["look", "look"]
    assert texts
    assert all(text.endswith("in the style of ") for text in texts)


@pytest.mark.parametrize("method", ["fast", "paper"])
def test_zero_concepts_chooses_a_number(run, method):
    shapes = torch.zeros(2, 3, 64, 64)
    shapes[0, :, :32] = shapes[1, :, :, :20] = 1
    noise = 0.1 * torch.rand(8, 3, 64, 64, generator=generator_for("noise"))
    pictures = list(0.9 * shapes.repeat(4, 1, 1, 1) + noise)
    assert run(pictures=pictures, num_concepts=0, method=method, steps=1).concepts.names == [
        "c1",
        "c2",
    ]


def test_five_concepts_from_six_pictures_are_neither_empty_nor_twins(run):
    found = run(num_concepts=5, find="looks").concepts
    assert all(found.strongest_pictures(index) for index in range(5))
    assert torch.pdist(torch.cat([concept.vectors["l"] for concept in found.concepts])).min() > 0.02


@pytest.mark.parametrize("words", [("bag", "trousers"), ("sandal", "trousers", "bag")])
def test_each_starting_word_goes_to_the_concept_that_it_fits(demo, two_kinds, words):
    pictures, truth = two_kinds
    found = trained(demo, pictures, seeds_of([view(truth)]), words=words, learning_rate=1e-9)
    for concept, word in zip(found.concepts.concepts, NAMES, strict=True):
        torch.testing.assert_close(concept.vectors, ComfyBackend(*demo).word_vectors(word))


def test_a_word_goes_to_a_subject_and_not_to_a_look_that_shares_its_pictures(demo, two_kinds):
    pictures, truth = two_kinds
    order = truth.argsort()
    seeds = seeds_of([view(truth[order]), view(torch.arange(8) % 2, "look")])
    found = trained(
        demo, [pictures[n] for n in order], seeds, words=("bag", "trousers"), learning_rate=1e-9
    )
    for concept, word in zip(found.concepts.concepts, [*NAMES, "object", "object"], strict=True):
        torch.testing.assert_close(concept.vectors, ComfyBackend(*demo).word_vectors(word))


def test_an_edited_set_is_trained_further_on_its_own_pictures_only(demo, run, two_kinds):
    pictures, truth = two_kinds
    pictures = [*pictures, torch.ones(3, 64, 64)]
    seeds = seeds_of([view(torch.cat([truth, torch.tensor([-1])]))])
    first = trained(demo, pictures, seeds, words=tuple(NAMES), templates=("a {}",)).concepts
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
    sources = sources_of(pictures[: len(weights)])
    start = subset(ConceptSet("SD1", concepts, sources, torch.tensor(weights).float(), {}), kept)
    assert continuing(start, sources, Settings()).weights.sum(1).tolist() == expected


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


def test_parts_keep_their_masks_and_can_be_trained_further_on_the_same_scenes(run, unseen_set):
    pictures = list(scenes(NAMES, count=4, each=2, side=160, seed=0).pictures)
    options = {"pictures": pictures, "find": "parts"}
    first = run(steps=2, **options)
    assert first.concepts.masks.shape[:2] == (4, 2)
    assert discovery_sheet(first).width > 500
    assert_same(run(steps=2, start=first.concepts, **options).concepts, run(**options).concepts)
    with pytest.raises(UserError, match="only on the pictures that they were found in"):
        run(start=first.concepts)


def test_a_part_learns_nothing_from_outside_its_cut_out(demo, unseen_set):
    scene = scenes(NAMES, count=1, each=2, side=160, seed=1)
    masks = 255 * scene.truth[:, :1].to(torch.uint8)
    seeds = Seeds(["part"], ["object"], torch.ones(1, 1), masks=masks)
    alone = scene.pictures * ~scene.truth[:, 1:]
    one, other = (trained(demo, list(each), seeds).concepts for each in (scene.pictures, alone))
    assert_same(one, other, tolerance=1e-4)


def test_a_parts_backdrop_counts_for_less_than_it_does_and_its_neighbour_for_nothing(demo):
    masks = torch.zeros(1, 2, 64, 64, dtype=torch.uint8)
    masks[0, 0, 28:36, 4:60] = masks[0, 1, 52:60, 4:60] = 255
    examples = cut_outs(ComfyBackend(*demo), [torch.zeros(3, 64, 64)], masks, False, unobserved)
    top_to_bottom = examples.masks[0, 0, 0, :, 4]
    expected = torch.tensor([BACKDROP, BACKDROP, 1, 1, 1, 1, 0, 0])
    torch.testing.assert_close(top_to_bottom / top_to_bottom.max(), expected)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 32), st.integers(64, 200))
def test_a_cut_out_holds_the_whole_part(top, left, size, width):
    mask = torch.zeros(32, 32)
    mask[top : top + size, left : left + size] = 1
    picture = torch.zeros(3, 64, width)
    square(picture, 64).copy_(mask.repeat_interleave(2, 0).repeat_interleave(2, 1))
    frame = Frame.around(mask)
    cut, kept = frame.picture(picture), frame(mask[None])
    assert (cut[0].sum(), kept.sum()) == (picture[0].sum(), mask.sum())
    assert uncropped(mask[None], picture).shape[2] == pytest.approx(width / 2, abs=0.5)


@given(st.integers(0, 1000))
def test_regrouping_leaves_no_concept_empty_and_no_picture_without_a_role(seed):
    generator, rivals = generator_for(seed), [[0, 1, 2], [3, 4, 5]]
    groups = torch.stack([torch.randperm(5, generator=generator) % 3 for _ in rivals], dim=1)
    solved = (8 * torch.randn(5, 2, 3, generator=generator)).softmax(2).flatten(1) / 2
    weights = regrouped(torch.eye(3)[groups].flatten(1), solved, rivals)
    assert weights.any(0).all()
    assert weights.view(5, 2, 3).amax(2).eq(1).all()


@given(st.integers(0, 1000))
def test_strays_of_either_view_leave_every_picture_whole_or_out_and_no_concept_empty(seed):
    generator, views = generator_for(seed), []
    for role in ("subject", "look"):
        groups = torch.cat([torch.arange(5), torch.randint(-1, 2, (5,), generator=generator)])
        closeness = torch.randn(10, 5, generator=generator).softmax(1)
        shuffled = groups[torch.randperm(10, generator=generator)]
        views.append(Grouping(role, shuffled, closeness, torch.ones(10, 5)))
    seeds = seeds_of(views)
    assert seeds.weights.any(0).all()
    assert set(seeds.weights.unique().tolist()) == {0, 1}
    assert set(seeds.weights.sum(1).tolist()) <= {0, 2}
    assert (seeds.prior > 0).sum(1).equal(8 * seeds.weights.any(1))


def test_the_prior_settles_a_tie_and_gives_way_to_clear_evidence():
    prior = torch.tensor([[0.2, 0.0, 0.8]] * 2)
    grams = torch.tensor([[[1.0, 1.0], [1.0, 1.0]], [[0.5, 0.7], [0.7, 1.5]]], dtype=torch.float64)
    assert best_weights(grams, prior, [[0, 1, 2]]).argmax(1).tolist() == [2, 0]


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
