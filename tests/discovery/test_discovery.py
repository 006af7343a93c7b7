"""Discovery on the demo model, in this process."""

import comfy.model_base
import comfy.model_patcher
import comfy.supported_models
import pytest
import torch
from comfy_extras.nodes_model_advanced import ModelSamplingSD3
from outcomes import CANCEL, assert_same, raise_at

from concept_discovery.backends.comfy.diffusion import ComfyBackend
from concept_discovery.demo.model import UNET, load_checkpoint
from concept_discovery.demo.stock import generate
from concept_discovery.formats.snapshots import SnapshotFolder
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.concepts.discovery.settings import FAST
from concept_discovery.kernels.errors import UserError

METHODS = ["fast", "paper"]


def never():
    pytest.fail("the extractor was loaded")


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_decides_the_result_and_the_global_generator_is_left_alone(run, method):
    before = torch.get_rng_state()
    first, again, other = (run(method=method, steps=2, seed=seed).concepts for seed in (1, 1, 2))
    assert_same(first, again)
    assert not first.concepts[0].vectors["l"].equal(other.concepts[0].vectors["l"])
    assert torch.get_rng_state().equal(before)


def test_the_papers_weights_are_free_unless_held_to_a_sum_of_one(run):
    free, held = (
        run(method="paper", steps=2, sum_to_one=s, features=never).concepts.weights
        for s in (False, True)
    )
    assert (free.sum(1) - 1).abs().min() > 0.01
    torch.testing.assert_close(held.sum(1), torch.ones(6))
    assert held.min() >= 0
    assert (held != 0.5).all()


@pytest.mark.parametrize(
    "change", [{"flips": True}, {"learning_rate": 0.05}, {"templates": ("a painting of a {}",)}]
)
def test_each_setting_changes_the_result(run, change):
    plain, changed = (run(**c).concepts.concepts[0].vectors["l"] for c in ({}, change))
    assert not plain.allclose(changed)


def test_vectors_stay_near_the_vocabularys_length_at_any_learning_rate(run):
    for concept in run(learning_rate=1.0).concepts.concepts:
        assert float(concept.vectors["l"].norm()) == pytest.approx(FAST.max_norm * 0.39, rel=0.01)


def test_pictures_of_any_shape_are_taken(run, pictures):
    shapes = [pictures[0][:, :40], pictures[1][:, :, :33], pictures[2].repeat(1, 3, 2)]
    assert run(pictures=shapes).concepts.weights.shape == (3, 2)


@pytest.mark.parametrize("ending", [None, CANCEL, ZeroDivisionError])
def test_sampling_is_bit_identical_afterwards(demo, run, ending):
    def state():
        networks = (demo.model.model, demo.clip.cond_stage_model)
        modules = [module for network in networks for module in network.modules()]
        weights = [(id(p), p.requires_grad) for network in networks for p in network.parameters()]
        return weights, ["forward" in vars(module) for module in modules], demo.model.model_options

    before, untouched = generate(demo, "a photo of a red bag", steps=3), state()
    with torch.inference_mode():
        if ending:
            with pytest.raises(ending):
                run(observe=raise_at(2, ending))
        else:
            run()
    assert state() == untouched
    assert generate(demo, "a photo of a red bag", steps=3).equal(before)


@pytest.mark.parametrize("method", METHODS)
def test_three_steps_and_three_more_equal_six(run, method):
    first = run(method=method, steps=3).concepts
    assert_same(
        run(method=method, steps=3, start=first).concepts, run(method=method, steps=6).concepts
    )


@pytest.mark.parametrize(("method", "ending"), [("fast", CANCEL), ("paper", KeyboardInterrupt)])
def test_a_stopped_run_goes_on_from_its_snapshot_and_then_removes_it(run, tmp_path, method, ending):
    options, seen = {"method": method, "snapshots": SnapshotFolder(tmp_path)}, []
    with pytest.raises(ending):
        run(observe=raise_at(2, ending), **options)
    resumed, whole = run(observe=seen.append, **options), run(method=method)
    assert [progress.done for progress in seen if progress.stage == "Training"] == [2, 3]
    assert_same(resumed.concepts, whole.concepts)
    assert resumed.report == whole.report
    assert not list(tmp_path.iterdir())


def test_a_stop_after_the_last_step_loses_no_training(run, tmp_path):
    seen = []
    with pytest.raises(CANCEL):
        run(snapshots=SnapshotFolder(tmp_path), observe=raise_at(0, stage="Sampling"), samples=1)
    run(snapshots=SnapshotFolder(tmp_path), observe=seen.append)
    assert "Training" not in {progress.stage for progress in seen}


def test_a_snapshot_is_only_for_the_same_inputs(demo, run, pictures, tmp_path):
    snapshots = SnapshotFolder(tmp_path)
    with pytest.raises(CANCEL):
        run(snapshots=snapshots, observe=raise_at(2))
    patched, skipping = demo.model.clone(), demo.clip.clone()
    patched.add_patches({"diffusion_model.out.2.bias": (torch.full((4,), 0.01),)})
    skipping.clip_layer(-2)
    for change in (
        {"seed": 1},
        {"pictures": [pictures[0].flip(1), *pictures[1:]]},
        {"backend": ComfyBackend(patched, demo.clip, demo.vae)},
        {"backend": ComfyBackend(demo.model, skipping, demo.vae)},
    ):
        with pytest.raises(CANCEL):  # at step 0, which a resumed run would not reach
            run(snapshots=snapshots, observe=raise_at(0), **change)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_damaged_snapshot_or_an_unwritable_folder_costs_only_time(run, tmp_path):
    with pytest.raises(CANCEL):
        run(snapshots=SnapshotFolder(tmp_path), observe=raise_at(2))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    whole = run().concepts
    assert_same(run(snapshots=SnapshotFolder(file)).concepts, whole)
    assert_same(run(snapshots=SnapshotFolder(tmp_path)).concepts, whole)


def test_other_concepts_are_trained_further_on_the_pictures_that_they_fit(demo, run, unseen_set):
    backend = ComfyBackend(*demo)
    words = {"legs": "trousers", "carried": "red bag"}
    start = ConceptSet.without_pictures(
        "SD1", *(Concept(n, backend.word_vectors(w)) for n, w in words.items())
    )
    found = run(
        pictures=list(unseen_set(["trousers"], 3, seed=0).pictures), start=start, features=never
    ).concepts
    assert found.names == ["legs", "carried"]
    assert found.weights.argmax(1).tolist() == [0, 0, 0]
    assert not found.concepts[0].vectors["l"].equal(start.concepts[0].vectors["l"])
    assert found.concepts[1].vectors["l"].equal(start.concepts[1].vectors["l"])


def test_a_damaged_model_stops_the_run_with_its_cause(run):
    with torch.inference_mode():
        broken = load_checkpoint()
        broken.model.model.diffusion_model.out[2].bias[0] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        run(ComfyBackend(*broken))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_concepts": 7}, "at least 7 pictures, but there are 6. Add pictures, or lower"),
        ({"pictures": [torch.zeros(3, 64, 64)] * 4}, "of which only 1 differ"),
        ({"names": ["a.png"]}, "6 pictures but 1 names"),
        ({"templates": ("a photo",)}, "needs {} exactly once"),
        ({"learning_rate": float("nan")}, "`learning_rate` must be 0 or more"),
        ({"method": "slow"}, "fast, paper"),
        (
            {
                "start": ConceptSet.without_pictures(
                    "SD2", Concept("c", {"h": torch.zeros(1, 1024)})
                )
            },
            "for SD2, but the model is SD1",
        ),
        (
            {"start": ConceptSet.without_pictures("SD1", Concept("c", {"l": torch.zeros(1, 768)}))},
            "768 wide, but this text encoder is 64 wide",
        ),
    ],
)
def test_bad_input_is_refused_before_any_work(run, options, message):
    with pytest.raises(UserError, match=message):
        run(features=never, observe=lambda _: pytest.fail("work began"), **options)


def test_a_template_that_is_too_long_is_refused_before_training(run):
    with pytest.raises(UserError, match="75 tokens"):
        run(templates=("{}", "very " * 80 + "{}"), observe=raise_at(0))


def test_unsupported_models_are_refused_by_name(demo):
    def model_of(kind, **changes):
        config = kind(UNET | changes)
        config.set_inference_dtype(torch.float32, None)
        return comfy.model_patcher.ModelPatcher(
            comfy.model_base.BaseModel(config), *[torch.device("cpu")] * 2
        )

    for name, model in {
        "SDXLRefiner": model_of(comfy.supported_models.SDXLRefiner),
        "inpainting": model_of(comfy.supported_models.SD15, in_channels=9),
        "flow": ModelSamplingSD3().patch(demo.model, 3.0)[0],
    }.items():
        with pytest.raises(
            UserError, match=rf"{name}.* is not supported. Use an SD1.x, SD2.x or SDXL"
        ):
            ComfyBackend(model, demo.clip, demo.vae)
    with pytest.raises(UserError, match="model is SD2, but the CLIP is SD1"):
        ComfyBackend(model_of(comfy.supported_models.SD20), demo.clip, demo.vae)
    with pytest.raises(UserError, match="no VAE"):
        ComfyBackend(demo.model, demo.clip, None)
    with pytest.raises(UserError, match="multiple of 8"):
        ComfyBackend(*demo, resolution=100)
