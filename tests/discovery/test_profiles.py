"""The diffusion model's second opinion on the groups, on the demo model."""

from functools import cache

import pytest
import torch
from outcomes import CANCEL, assert_same, raise_at
from scipy.stats import zscore
from second_device import second_device

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.resident import Resident
from concept_discovery.benchmarks._garment_sets import drawn_garments
from concept_discovery.benchmarks._grouped import rightly_grouped
from concept_discovery.demo.model import load_checkpoint
from concept_discovery.demo.scenes import scenes
from concept_discovery.formats.snapshots import SnapshotFolder
from concept_discovery.kernels.concepts.discovery import initialise as starting
from concept_discovery.kernels.concepts.discovery import profiles
from concept_discovery.kernels.concepts.discovery.loop import NoSnapshots
from concept_discovery.kernels.concepts.grouping import opinion
from concept_discovery.kernels.progress import unobserved
from concept_discovery.kernels.rng import generator_for
from concept_discovery.networks.extractors import load_extractor

STAGES = ["Sketching the pictures", profiles.COMPARING, "Training"]


@cache
def dinov2():
    return Resident(load_extractor("dinov2-small"))


@pytest.fixture(scope="module")
def garments(unseen_set):
    """DINOv2 confuses these."""
    return unseen_set(["sneaker", "sandal", "bag"], 5, seed=1)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(opinion, "CLEAR", 1.0)
    monkeypatch.setattr(profiles, "STEPS", 2)
    monkeypatch.setattr(profiles, "SKETCHES", 3)
    monkeypatch.setattr(starting, "STEPS_FOR_OPINION", 0)


def test_the_model_mends_the_groups_and_its_passes_are_counted(run, garments, monkeypatch):
    options = {
        "pictures": list(garments.pictures),
        "num_concepts": 3,
        "steps": 1,
        "features": dinov2,
    }
    unasked = run(**options)
    monkeypatch.setattr(starting, "STEPS_FOR_OPINION", 0)
    asked = run(**options)
    before, after = (
        rightly_grouped(each.concepts.training["weights"].argmax(1), garments.garments)
        for each in (unasked, asked)
    )
    assert before < 0.7
    assert after > 0.8
    more = {kind: asked.evaluations[kind] - count for kind, count in unasked.evaluations.items()}
    assert more["backward"] == 15 * profiles.STEPS
    assert more["forward"] >= 15 * profiles.STEPS + 14 * 15 * profiles.DRAWS


def test_concepts_begin_at_their_kind_unless_words_are_given(demo, run, garments, monkeypatch):
    monkeypatch.setattr(starting, "STEPS_FOR_OPINION", 0)
    options = {"pictures": list(garments.pictures), "num_concepts": 3, "features": dinov2}
    found = run(**options, steps=1).concepts
    assert (
        drawn_garments(demo, found, 8).mode().values.sort().values.equal(garments.garments.unique())
    )
    for concept in run(**options, steps=1, words=("coat",)).concepts.concepts:
        expected = ComfyBackend(*demo).word_vectors("coat")
        torch.testing.assert_close(concept.vectors, expected, atol=0.01, rtol=0)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("stage", STAGES)
def test_a_stopped_run_repeats_nothing_and_a_finished_one_leaves_nothing(
    run, garments, tmp_path, stage
):
    options = {"pictures": list(garments.pictures), "num_concepts": 3, "steps": 2}
    whole, seen = run(**options), []
    with pytest.raises(CANCEL):
        run(**options, snapshots=SnapshotFolder(tmp_path), observe=raise_at(1, stage=stage))
    resumed = run(**options, snapshots=SnapshotFolder(tmp_path), observe=seen.append)
    assert_same(resumed.concepts, whole.concepts)
    assert resumed.evaluations == whole.evaluations
    assert next((p.stage, p.done) for p in seen if p.stage in STAGES) == (stage, 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    "options",
    [{"num_concepts": 0}, {"find": "subjects and looks", "num_concepts": 5, "looks": 2}],
)
def test_the_model_is_asked_whatever_the_number_and_the_precision(run, unseen_set, options):
    garments, seen = unseen_set(["trousers", "bag", "coat"], 5, seed=1), []
    run(
        pictures=list(garments.pictures.half()),
        features=dinov2,
        steps=1,
        observe=seen.append,
        **options,
    )
    assert set(STAGES) <= {p.stage for p in seen}


@pytest.mark.usefixtures("brief")
def test_the_model_is_asked_about_the_things_in_scenes(run):
    made, seen = scenes(["coat", "sandal", "bag"], count=8, each=2, side=160, seed=0), []
    run(pictures=list(made.pictures), find="parts", num_concepts=3, steps=1, observe=seen.append)
    assert {p.total for p in seen if p.stage == profiles.COMPARING} == {16}


@pytest.mark.usefixtures("brief")
def test_profiles_on_another_device_are_those_of_the_cpu(garments):
    def found():
        profiler = profiles.Profiler(ComfyBackend(*load_checkpoint()), 0, NoSnapshots(), unobserved)
        return profiler(list(garments.pictures[:3]))

    expected = found()
    with second_device():
        torch.testing.assert_close(found(), expected, atol=1e-2, rtol=0)


def test_a_profile_ignores_how_hard_a_picture_is_and_what_its_own_sketch_memorised():
    losses = 0.5 + torch.rand(6, 4, generator=generator_for("losses"), dtype=torch.float64)
    changed = losses * torch.arange(1, 7)[:, None]
    found = profiles.profiles(losses)
    torch.testing.assert_close(profiles.profiles(changed.fill_diagonal_(1e-3))[:4], found[:4])
    expected = torch.from_numpy(-zscore(losses[5].log().numpy(), ddof=1)).exp()
    torch.testing.assert_close(found[5], (expected / expected.norm()).float())
