"""The diffusion model's second opinion on the groups, on the demo model."""

import pytest
import torch
from outcomes import CANCEL, assert_same, raise_at
from scipy.stats import zscore

from concept_discovery.backends.resident import Resident
from concept_discovery.benchmarks._grouped import rightly_grouped
from concept_discovery.formats.snapshots import SnapshotFolder
from concept_discovery.kernels.chance import generator_for
from concept_discovery.kernels.concepts import profiles, starting
from concept_discovery.networks.extractors import load_extractor


@pytest.fixture(scope="module")
def garments(unseen_set):
    """DINOv2 confuses these."""
    return unseen_set(["sneaker", "sandal", "bag"], 5, seed=1)


@pytest.fixture
def always_asked(monkeypatch):
    monkeypatch.setattr(starting, "STEPS_FOR_OPINION", 0)


def test_the_model_mends_the_groups_and_its_passes_are_counted(run, garments, monkeypatch):
    options = {"pictures": list(garments.pictures), "num_concepts": 3, "steps": 1}
    options["features"] = lambda: Resident(load_extractor("dinov2-small"))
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


@pytest.mark.usefixtures("always_asked")
def test_a_stopped_run_does_not_ask_again_and_a_finished_one_leaves_nothing(
    run, garments, monkeypatch, tmp_path
):
    monkeypatch.setattr(profiles, "STEPS", 3)
    options = {"pictures": list(garments.pictures), "num_concepts": 3}
    whole, seen = run(**options), []
    with pytest.raises(CANCEL):
        run(**options, snapshots=SnapshotFolder(tmp_path), observe=raise_at(2))
    resumed = run(**options, snapshots=SnapshotFolder(tmp_path), observe=seen.append)
    assert_same(resumed.concepts, whole.concepts)
    assert resumed.evaluations == whole.evaluations
    assert not {"Sketching the pictures", "Comparing the pictures"} & {p.stage for p in seen}
    assert [p.done for p in seen if p.stage == "Training"] == [2, 3]
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("always_asked")
@pytest.mark.parametrize("stage", ["Sketching the pictures", "Comparing the pictures"])
def test_the_opinion_can_be_cancelled(run, garments, monkeypatch, stage):
    monkeypatch.setattr(profiles, "STEPS", 1)
    with pytest.raises(CANCEL):
        run(pictures=list(garments.pictures), num_concepts=3, observe=raise_at(0, stage=stage))


def test_a_profile_ignores_how_hard_a_picture_is_and_what_its_own_sketch_memorised():
    losses = 0.5 + torch.rand(6, 4, generator=generator_for("losses"), dtype=torch.float64)
    changed = losses * torch.arange(1, 7)[:, None]
    found = profiles.profiles(losses)
    torch.testing.assert_close(profiles.profiles(changed.fill_diagonal_(1e-3))[:4], found[:4])
    expected = torch.from_numpy(-zscore(losses[5].log().numpy(), ddof=1)).exp()
    torch.testing.assert_close(found[5], (expected / expected.norm()).float())
