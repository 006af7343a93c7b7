"""Training on groups: what it takes from them, what it corrects, and what that costs."""

import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import CANCEL, assert_same, grouped, raise_at

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.resident import Resident
from concept_discovery.formats.finished_runs import ResultFolder
from concept_discovery.formats.group_reports import read_groups
from concept_discovery.formats.snapshots import SnapshotFolder
from concept_discovery.kernels.concepts.discovery import loop
from concept_discovery.kernels.concepts.discovery.assignment import by_groups
from concept_discovery.kernels.concepts.discovery.settings import FAST
from concept_discovery.kernels.concepts.discovery.trainer import Trainer
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.grouping import Group, GroupSettings, find_groups
from concept_discovery.kernels.grouping.by_hand import confirmed_groups
from concept_discovery.kernels.pictures import InMemory
from concept_discovery.kernels.rng import generator_for
from concept_discovery.networks.extractors import load_extractor
from concept_discovery.nodes.discovery import DiscoverConcepts
from concept_discovery.sheets.discovery import discovery_sheet

WORDS = ("sandal", "bag", "dress", "trousers", "coat")
STILL = {"learning_rate": 1e-9}  # the concepts stay where they started


def found_by_pixels(pictures, count):
    return find_groups(InMemory(pictures), Resident(load_extractor("pixels")), GroupSettings(count))


def renamed(groups, *names):
    pairs = zip(groups.groups, names, strict=True)
    return replace(groups, groups=tuple(replace(group, name=name) for group, name in pairs))


def assert_started_from(demo, found, *words):
    for concept, word in zip(found.concepts.concepts, words, strict=True):
        torch.testing.assert_close(concept.vectors, ComfyBackend(*demo).word_vectors(word))


@pytest.fixture
def mistaken(two_kinds, monkeypatch):
    """The first picture is in the wrong group and in doubt. It is reassigned after two steps."""
    monkeypatch.setattr(loop, "ROUND", 2)
    pictures, truth = two_kinds
    return grouped(pictures, [1 - truth[0], *truth[1:]], doubtful=[0, 1], suggestions=WORDS)


def test_groups_give_the_concepts_that_their_pictures_alone_do(run, train, pictures):
    assert_same(train(found_by_pixels(pictures, 2), steps=4).concepts, run().concepts)


def test_the_node_takes_groups_in_place_of_images_and_their_number(demo, two_kinds):
    inputs = demo._asdict() | {"groups": renamed(grouped(*two_kinds), "legs", "carried")}
    inputs |= {"num_concepts": 50, "find": "looks", "steps": 1, "samples": 0, "resolution": 0}
    found, *_ = DiscoverConcepts.execute(**{name: [each] for name, each in inputs.items()}).args
    assert (found.names, found.roles) == (["legs", "carried"], ["subject", "subject"])
    assert found.weights.equal(torch.eye(2)[two_kinds[1]])
    del inputs["groups"]
    with pytest.raises(UserError, match="Add some, or give their groups"):
        DiscoverConcepts.execute(**{name: [each] for name, each in inputs.items()})


def test_every_picture_of_a_group_is_trained_on_about_equally(train, two_kinds, monkeypatch):
    rows = []
    monkeypatch.setattr(Trainer, "set_gradients", lambda _, batch: rows.append(batch.rows))
    train(grouped(two_kinds[0], [0] * 8), steps=400)
    assert torch.cat(rows).bincount().tolist() == pytest.approx([100] * 8, rel=0.3)


def test_a_stray_picture_has_no_effect_on_any_concept(train, two_kinds):
    pictures, truth = two_kinds
    with_stray = train(grouped([torch.ones(3, 64, 64), *pictures], [-1, *truth]), steps=3)
    without = train(grouped(pictures, truth), steps=3)
    assert with_stray.report["identities"] == without.report["identities"]
    assert with_stray.report["weights"] == [[0, 0], *without.report["weights"]]
    assert with_stray.report["strays"] == ["picture 1"]
    assert discovery_sheet(with_stray).height > discovery_sheet(without).height


def test_pictures_are_trained_on_whole_in_their_own_shapes(train, pictures, monkeypatch):
    def vectors(top):
        tall = torch.cat([top, pictures[1], pictures[2], pictures[3]], dim=1)
        groups = grouped([tall, tall.mT, pictures[0]], [0, 0, 0])
        return train(groups, steps=3, flips=True).concepts.concepts[0].vectors["l"]

    shapes, set_gradients = set(), Trainer.set_gradients

    def watched(trainer, batch):
        shapes.update(example.latent.bucket.sizes for example in batch.examples)
        return set_gradients(trainer, batch)

    monkeypatch.setattr(Trainer, "set_gradients", watched)
    assert not vectors(pictures[0]).allclose(vectors(pictures[4]), atol=1e-4)
    assert shapes == {(256, 64, 0, 0, 128, 32), (64, 256, 0, 0, 32, 128), (64, 64, 0, 0, 64, 64)}


def test_the_model_moves_a_doubtful_picture_to_the_concept_that_explains_it(
    train, two_kinds, mistaken
):
    found, truth = train(mistaken, steps=3).concepts, two_kinds[1]
    assert found.training["weights"].equal(torch.eye(2)[truth])
    assert found.weights.argmax(1).equal(truth)
    torch.testing.assert_close(found.weights.sum(1), torch.ones(8))


@pytest.mark.parametrize("change", [{"confirmed": True}, {"doubtful": False}])
def test_a_confirmed_or_clear_picture_stays_and_costs_nothing(train, mistaken, change):
    stages = []
    sure = replace(mistaken, **{name: torch.full((8,), value) for name, value in change.items()})
    found = train(sure, steps=3, observe=lambda progress: stages.append(progress.stage))
    assert found.concepts.weights.equal(mistaken.members.float())
    assert not {"Placing the pictures", "Solving the weights"} & set(stages)


def test_no_concept_gives_up_its_last_picture(train, two_kinds, monkeypatch):
    monkeypatch.setattr(loop, "ROUND", 1)
    pictures, truth = two_kinds
    bags = [picture for picture, kind in zip(pictures, truth, strict=True) if kind]
    words = [Group("c1", "subject", ("bag",)), Group("c2", "subject", ("trousers",))]
    groups = replace(grouped(bags, [0, 0, 1, 1], doubtful=range(4)), groups=words)
    assert train(groups, steps=2).concepts.training["weights"].sum(0).tolist() == [3, 1]


def test_a_run_goes_on_exactly_across_the_reassignment(train, mistaken, tmp_path):
    whole, first = train(mistaken, steps=4), train(mistaken, steps=1).concepts
    assert_same(train(mistaken, steps=3, start=first).concepts, whole.concepts)
    with pytest.raises(CANCEL):
        train(mistaken, steps=4, snapshots=SnapshotFolder(tmp_path), observe=raise_at(3))
    resumed = train(mistaken, steps=4, snapshots=SnapshotFolder(tmp_path), observe=raise_at(2))
    assert resumed.report == whole.report


@given(st.integers(0, 1000))
def test_a_doubtful_picture_has_its_own_group_and_its_nearest_rival_in_each_role(pictures, seed):
    generator, roles = generator_for(seed), ["subject"] * 3 + ["look"] * 3
    labels = torch.stack([torch.randperm(6, generator=generator) % 3 for _ in range(2)], dim=1)
    members, soft = torch.eye(3)[labels], torch.randn(6, 2, 3, generator=generator).softmax(2)
    named = [Group(f"c{k}", role) for k, role in enumerate(roles)]
    groups = confirmed_groups(InMemory(pictures), members.flatten(1), named)
    asked = torch.rand(6, generator=generator) < 0.5
    groups = replace(groups, soft_assignment=soft.flatten(1), doubtful=asked, confirmed=~asked)
    candidates = by_groups(groups).candidates.view(6, 2, 3)
    rivals = (soft - members).argmax(2)
    for wanted in (labels, rivals):
        assert candidates.gather(2, wanted[..., None])[asked].all()
    assert not candidates[~asked].any()


def test_a_concept_starts_from_the_suggestion_that_the_model_prefers(demo, train, two_kinds):
    found = train(grouped(*two_kinds, suggestions=WORDS), **STILL)
    assert_started_from(demo, found, "trousers", "bag")
    assert_started_from(demo, train(grouped(*two_kinds), **STILL), "object", "object")


@pytest.mark.parametrize("words", [("bag", "trousers"), ("sandal", "trousers", "bag")])
def test_each_of_the_users_words_goes_to_the_concept_that_it_fits(demo, train, two_kinds, words):
    found = train(grouped(*two_kinds, suggestions=("coat",)), words=words, **STILL)
    assert_started_from(demo, found, "trousers", "bag")


def test_a_word_goes_to_a_subject_and_not_to_a_look_that_shares_its_pictures(
    demo, train, two_kinds
):
    pictures, truth = two_kinds
    members = torch.cat([torch.eye(2)[truth.sort().values], torch.eye(2).repeat(4, 1)], dim=1)
    named = [Group(f"c{k}", role) for k, role in enumerate(["subject"] * 2 + ["look"] * 2)]
    groups = confirmed_groups(InMemory([pictures[n] for n in truth.argsort()]), members, named)
    found = train(groups, words=("bag", "trousers"), **STILL)
    assert_started_from(demo, found, "trousers", "bag", "object", "object")


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [({}, True), ({"words": ("bag",)}, False), ({"method": "paper", "num_concepts": 0}, False)],
)
def test_words_are_suggested_only_where_they_are_used(run, settings, wanted):
    def grouper(_pictures, grouping, _features, suggest, _observe):
        assert (suggest, grouping.ignore_colour) == (wanted, True)
        raise CANCEL

    with pytest.raises(CANCEL):
        run(grouper=grouper, ignore_colour=True, **settings)


def test_a_kept_run_outlasts_other_names_and_suggestions_but_not_other_groups(
    train, two_kinds, tmp_path
):
    (pictures, truth), results = two_kinds, ResultFolder(tmp_path)
    first = train(grouped(pictures, truth), results=results)
    suggested = renamed(grouped(pictures, truth, suggestions=WORDS), "legs", "carried")
    again = train(suggested, results=results, num_concepts=9, observe=pytest.fail)
    assert again.report == first.report | {"concepts": ["legs", "carried"]}
    for other in (grouped(pictures, [-1, *truth[1:]]), grouped(pictures, truth, doubtful=[0])):
        with pytest.raises(CANCEL):
            train(other, results=results, observe=raise_at(0))


def test_all_but_the_steps_costs_under_3000_passes_and_all_of_it_is_counted(
    demo, train, monkeypatch
):
    """At the greatest number of steps, which are left out."""
    kinds = torch.rand(5, 3, 8, 8, generator=generator_for("kinds")).repeat(20, 1, 1, 1)
    varied = kinds.lerp(torch.rand(kinds.shape, generator=generator_for("views")), 0.3)
    groups = found_by_pixels(list(varied.repeat_interleave(8, 2).repeat_interleave(8, 3)), 5)
    assert groups.members.sum(0).tolist() == [20] * 5
    groups = replace(groups, groups=[replace(each, suggestions=WORDS) for each in groups.groups])
    monkeypatch.setattr(Trainer, "step", lambda trainer: trainer.steps.add_(1))
    monkeypatch.setattr(loop, "has_converged", lambda _: torch.tensor(False))
    backend, rows = ComfyBackend(*demo), []
    for gradients in (True, False):
        with backend.loaded(gradients):  # it measures its memory once, on made-up inputs
            pass
    with backend.denoiser.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        report = train(groups, backend=backend, steps=0, samples=3).report
    assert report["steps"] == FAST.most_steps
    assert report["evaluations"]["forward"] == sum(rows)
    assert report["cost"] <= 3000


def test_a_report_is_read_back_as_confirmed_groups(pictures, tmp_path):
    groups, path = found_by_pixels(pictures, 2), tmp_path / "report.json"
    report = groups.report
    report["groups"][0] |= {"name": "café", "suggestions": ["bag"]}
    dropped = report["groups"][1]["pictures"].pop()
    path.write_text(json.dumps(report, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    read = read_groups(path, groups.pictures)
    assert (read.report["groups"], read.report["strays"]) == (report["groups"], [dropped])
    assert read.confirmed.all()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([], "at least one group"),
        ([{"name": "a"}], "not a report of groups"),
        ([{"name": "a", "pictures": "picture 1"}], "not a list of names"),
        ([{"name": "a<b", "pictures": ["picture 1"]}], "is no name"),
        ([{"name": "a", "pictures": []}], "'a' has no pictures"),
        ([{"name": "a", "pictures": ["gone.png"]}], "'gone.png', which is not among"),
        ([{"name": "a", "pictures": ["picture 1"], "role": "part"}], "masks of parts"),
        ([{"name": "a", "pictures": [f"picture {n}"]} for n in (1, 2)], "a name of its own"),
        ([{"name": name, "pictures": ["picture 2"]} for name in "ab"], "'picture 2' is in more"),
    ],
)
def test_a_report_that_cannot_be_trained_on_is_refused(pictures, tmp_path, groups, message):
    (path := tmp_path / "report.json").write_text(json.dumps({"groups": groups}))
    with pytest.raises(UserError, match=message):
        read_groups(path, InMemory(pictures))
