"""A finished training is never repeated, and is never taken for another."""

from dataclasses import replace

import pytest
import torch
from outcomes import CANCEL, assert_same, raise_at

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.backends.resident import Resident
from concept_discovery.formats.concept_sets import set_files
from concept_discovery.formats.finished_runs import ResultFolder
from concept_discovery.formats.snapshots import SnapshotFolder
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.networks.extractors import load_extractor

NO_TRAINING = raise_at(0, AssertionError("it trained again"))


def no_work(_):
    pytest.fail("work began")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return ResultFolder(tmp_path_factory.mktemp("results"))


@pytest.fixture(scope="module")
def first(run, results):
    return run(results=results, samples=1)


def test_a_kept_run_comes_back_whole_without_any_work_and_goes_on_exactly(run, results, first):
    again = run(results=results, samples=1, observe=no_work)
    assert set_files(again.concepts) == set_files(first.concepts)
    assert (again.report, again.samples.tolist()) == (first.report, first.samples.tolist())
    assert_same(run(start=again.concepts, steps=2).concepts, run(steps=6).concepts)


def test_other_names_or_samples_cost_no_training(run, results, first):
    names = list("abcdef")
    more = run(results=results, samples=2, names=names, observe=NO_TRAINING)
    assert (more.report["pictures"], more.report["identities"]) == (
        names,
        first.report["identities"],
    )
    assert more.samples.equal(run(samples=2).samples)
    assert run(results=results, samples=0, observe=no_work).concepts.concepts[0].thumbnail is None

    run(results=results, start=edit(first.concepts, rename="c1 = bag"))
    further = run(results=results, start=edit(first.concepts, rename="c2 = hat"), observe=no_work)
    assert further.concepts.names == ["c1", "hat"]


def test_any_input_that_shapes_the_training_makes_it_another(demo, run, pictures, results, first):
    patched = demo.model.clone()
    patched.add_patches({"diffusion_model.out.2.bias": (torch.full((4,), 0.01),)})
    retouched = pictures[0].clone()
    retouched[0, 0, 0] += 1e-3
    for change in (
        {"seed": 1},
        {"steps": 5},
        {"num_concepts": 3},
        {"words": ("bag",)},
        {"templates": ("a {}",)},
        {"pictures": [retouched, *pictures[1:]]},
        {"features": lambda: Resident(load_extractor("edges"))},
        {"backend": ComfyBackend(patched, demo.clip, demo.vae)},
        {"backend": ComfyBackend(*demo, resolution=72)},
        {"start": replace(first.concepts, weights=first.concepts.weights.flip(1), training=None)},
    ):
        with pytest.raises(CANCEL):
            run(results=results, observe=raise_at(0), **change)


def test_a_result_that_cannot_be_kept_or_read_costs_no_more_than_it_must(run, first, tmp_path):
    (tmp_path / "file").touch()
    snapshots, results = SnapshotFolder(tmp_path / "snapshots"), ResultFolder(tmp_path / "results")
    run(results=ResultFolder(tmp_path / "file"), snapshots=snapshots)
    run(results=results, snapshots=snapshots, observe=NO_TRAINING)
    assert not list(snapshots.folder.iterdir())
    (kept,) = results.folder.iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    assert_same(run(results=results).concepts, first.concepts)


def test_loading_an_extractor_leaves_its_fingerprint():
    extractor = load_extractor("pixels")
    extractor.weight = torch.nn.Parameter(torch.ones(3))
    before = extractor.fingerprint()
    with Managed(extractor).loaded():
        assert extractor.fingerprint() == before
