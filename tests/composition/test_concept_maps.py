import weakref
from dataclasses import replace

import pytest
import torch
from comfy.ldm.modules.attention import attention_pytorch
from hypothesis import given, settings
from hypothesis import strategies as st

from concept_discovery.backends.comfy.attention import ComfyAttentionBackend
from concept_discovery.backends.comfy.managed import Managed
from concept_discovery.demo import scenes
from concept_discovery.demo.examples import settings_in
from concept_discovery.demo.stock import generate
from concept_discovery.kernels.concepts.analysis.maps import MapSettings, concept_maps, scaled
from concept_discovery.kernels.concepts.analysis.things import alone_and_joined, paint_labels
from concept_discovery.kernels.concepts.concept import ConceptSet
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.heatmaps import edge_aware
from concept_discovery.networks.extractors import load_extractor
from concept_discovery.nodes.composition.maps import ConceptAttentionMaps
from concept_discovery.nodes.sockets import to_image
from concept_discovery.sheets.overlays import maps_sheet

METHODS = ["denoising", "attention"]

pytestmark = pytest.mark.usefixtures("inference_mode")


def run_node(checkpoint, concepts, images, **options):
    inputs = checkpoint._asdict() | {"concepts": concepts} | options
    return ConceptAttentionMaps.execute(images=images, **{k: [v] for k, v in inputs.items()}).args


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.usefixtures("unseen_set")
def test_masks_find_each_of_two_garments_far_better_than_chance(demo, word_concepts):
    names = ("trousers", "sneaker", "bag", "pullover")
    pictures, truth = scenes.scenes(names, count=6, each=2, side=128, seed=5)
    images, there = [to_image(pictures)], truth.any((2, 3))
    options = {"method": "denoising", "resolution": 128, "threshold": 0}
    _, (maps,), _ = run_node(demo, word_concepts(*names), images, **options)
    maps = maps.view(truth.shape)
    chance = truth[there].float().mean()  # also the overlap of a mask that covers everything
    assert chance < 0.12
    assert scenes.peak_hits(maps, truth).mean() >= 0.75
    assert scenes.overlaps(maps >= MapSettings.threshold, truth).mean() > 3 * chance


@pytest.mark.usefixtures("unseen_set")
def test_the_inpainting_examples_settings_mask_the_right_one_of_two(demo, word_concepts):
    pictures, truth = scenes.side_by_side(["sneaker", "pullover"], count=6, seed=21)
    concepts = word_concepts("sneaker", "pullover", "bag")
    options = settings_in("inpaint_concept", "ConceptAttentionMaps") | {"only": ""}
    _, (masks,), _ = run_node(demo, concepts, [to_image(pictures)], **options)
    present, absent = masks.unflatten(0, (6, 3)).split(2, dim=1)
    right, wrong = scenes.verdicts(present, truth)
    assert right.mean() > 0.8
    assert not wrong.any()
    assert absent.sum() < 0.2 * truth.sum()


def test_where_nothing_stands_out_the_whole_picture_is_compared(demo, word_concepts):
    plain, concepts = [torch.full((1, 64, 64, 3), 0.3)], word_concepts("boot", "bag")
    options = {"steps": 2, "threshold": 0, "features": Managed(load_extractor("pixels"))}
    _, by_region, _ = run_node(demo, concepts, plain, **options)
    _, by_place, _ = run_node(demo, concepts, plain, method="denoising", **options)
    torch.testing.assert_close(by_region, by_place)


def test_regions_that_touch_are_also_tried_as_one_thing():
    masks = alone_and_joined(torch.tensor([[1, 2, 0, 3]]))
    assert masks[:, 0].tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1], [1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("labels", "unexplained", "expected"),
    [
        ([0, 1, 1, 0], [0, 0, 0, 0], [[1, 0, 0, 0], [0, 1, 0, 1]]),  # two things that touch
        ([0, 1, 1, 0], [0, 0.9, 0, 0], [[1, 1, 0, 0], [0, 0, 0, 1]]),  # a piece of one thing
        ([0, 0, 0, 0], [0, 0, 0.9, 0], [[1, 1, 0, 0], [0, 0, 0, 0]]),  # something else beside it
        ([0, 0, 0, 0], [1, 1, 0.7, 0.9], [[0, 0, 0, 1], [0, 0, 0, 0]]),  # the best that there is
    ],
)
def test_a_place_goes_by_the_smallest_thing_that_a_concept_explains(labels, unexplained, expected):
    masks = alone_and_joined(torch.tensor([[1, 2, 0, 3]]))
    maps = paint_labels(masks, torch.tensor(labels), torch.tensor(unexplained).float(), 2)
    assert maps[:, 0].tolist() == expected


@pytest.mark.parametrize("tall", [False, True])
def test_masks_find_garments_at_both_ends_of_a_long_picture(demo, word_concepts, unseen_set, tall):
    names = ("trousers", "sneaker")
    ends = torch.stack([unseen_set([name], each=4, seed=10).pictures for name in names], dim=1)
    margins = [(0, 0, 0, 134), (0, 0, 134, 0)] if tall else [(0, 134), (134, 0)]
    apart = torch.stack([torch.nn.functional.pad(ends[:, k], margins[k]) for k in (0, 1)], dim=1)
    truth, images = apart.amax(2) > scenes.INK, [to_image(apart.amax(1))]
    options = {"method": "denoising", "resolution": 112, "threshold": 0}
    _, (maps,), _ = run_node(demo, word_concepts(*names), images, **options)
    assert scenes.peak_hits(maps.view(truth.shape), truth).mean() >= 0.75


@pytest.mark.parametrize("family", ["SD1", "SDXL"])
def test_recorded_attention_is_the_hosts_own(tiny, family):
    """Attending to values that are one-hot in the token gives the attention weights themselves."""
    backend, recorded, expected = ComfyAttentionBackend(*tiny(family), 64), [], []

    def spy(_, q, k, v, heads, **options):
        if k.shape[1] == 77:
            q_heads, k_heads = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k))
            tokens = torch.eye(77).expand(len(q), heads, -1, -1)
            weights = torch.nn.functional.scaled_dot_product_attention(q_heads, k_heads, tokens)
            expected.append(weights.mean(1).mT)
        return attention_pytorch(q, k, v, heads, **options)

    prompt = ["a ", backend.word_vectors("wheat field"), " at dusk"]
    with backend.loaded(gradients=False), backend.recording(recorded.append):
        backend.transformer_options["optimized_attention_override"] = spy
        backend.predict_noise(noise(1, 4, 6, 10), torch.ones(1), backend.encode_prompts([prompt]))
    assert {layer.shape for layer in recorded} == {(1, 77, 6, 10), (1, 77, 3, 5)}
    torch.testing.assert_close([layer.flatten(2) for layer in recorded], expected)
    assert backend.concept_places(prompt).nonzero().flatten().tolist() == [2, 3]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", ["SD2", "SDXL"])
def test_outputs_follow_the_pictures_sizes_and_batches(tiny, family, method):
    checkpoint = tiny(family)
    concepts = scenes.word_concepts(checkpoint, "boat", "wheat field")
    images = [noise(2, 40, 100, 3), noise(1, 301, 67, 4)]
    drawn, masks, sheet = run_node(
        checkpoint, concepts, images, method=method, steps=1, resolution=64
    )
    assert [batch.shape for batch in drawn] == [(4, 40, 100, 3), (2, 301, 67, 3)]
    assert [batch.shape for batch in masks] == [(4, 40, 100), (2, 301, 67)]
    assert all(batch.unique().tolist() == [0, 1] for batch in masks)
    assert all(batch.min() >= 0 and batch.max() <= 1 for batch in (*drawn, sheet))


@pytest.mark.parametrize("method", ["regions", *METHODS])
def test_a_map_depends_on_neither_company_nor_memory(demo, word_concepts, monkeypatch, method):
    concepts, images = word_concepts("boot", "bag", "dress"), noise(2, 64, 64, 3)
    if method == "regions":
        images = torch.nn.functional.pad(images, (0, 0, 20, 20, 20, 20))
    options = {"method": method, "steps": 2, "threshold": 0}
    _, (together,), _ = run_node(demo, concepts, [images], **options)
    monkeypatch.setattr(ComfyAttentionBackend, "passes_at_once", 2)
    _, (alone,), _ = run_node(demo, concepts, [images[1:]], only="bag", **options)
    torch.testing.assert_close(alone[0], together[4], atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_no_tensors_pile_up_over_the_steps(demo, word_concepts, method):
    made, alive = [], []

    class Tracked(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                made.append(weakref.ref(result))
            return result

    def count(_):
        alive.append(len({id(tensor) for ref in made if (tensor := ref()) is not None}))

    backend, five = ComfyAttentionBackend(*demo), MapSettings(method, steps=5)
    with Tracked():
        concept_maps(backend, word_concepts("boot"), [noise(3, 64, 64)], five, observe=count)
    assert alive[-1] <= alive[-4]


def test_a_cancel_inside_the_model_leaves_it_as_it_was(demo, word_concepts):
    def cancel(_):
        raise KeyboardInterrupt

    backend, before = ComfyAttentionBackend(*demo), generate(demo, "a boot", steps=2)
    with pytest.raises(KeyboardInterrupt), backend.loaded(False), backend.recording(cancel):
        backend.predict_noise(noise(1, 4, 8, 8), torch.ones(1), backend.encode_prompts([["a"]]))
    assert torch.equal(generate(demo, "a boot", steps=2), before)


def test_wrong_concepts_are_refused(demo, tiny, word_concepts):
    images = [noise(1, 64, 64, 3)]
    with pytest.raises(UserError, match="for SD1, but the model is SD2"):
        run_node(tiny("SD2"), word_concepts("boot"), images)
    with pytest.raises(UserError, match=r"no concept <c9>\. The concepts are <boot>"):
        run_node(demo, word_concepts("boot"), images, only="c9")


def test_looks_in_the_set_leave_the_subjects_maps_as_they_are(demo, word_concepts):
    boot, red, bag = word_concepts("boot", "red", "bag").concepts
    mixed = ConceptSet.without_pictures("SD1", boot, replace(red, role="look"), bag)
    images, options = [noise(1, 64, 64, 3)], {"steps": 2, "threshold": 0}
    _, (alone,), _ = run_node(demo, word_concepts("boot", "bag"), images, **options)
    _, (beside,), _ = run_node(demo, mixed, images, only="red, bag, boot", **options)
    torch.testing.assert_close(beside[[2, 1]], alone)


def test_outputs_that_no_memory_holds_are_refused_before_any_work(demo, word_concepts):
    images = [torch.zeros(1).expand(10_000, 4096, 4096, 3)]
    with pytest.raises(UserError, match=r"20,000 overlays .* `only`"):
        run_node(demo, word_concepts("boot", "bag"), images)


def test_the_sheet_does_not_grow_with_very_many_concepts():
    def width(count):
        return maps_sheet([noise(3, 8, 8)], [noise(count, 4, 4)], ["c"] * count).width

    assert width(5) < width(50) == width(200)


def test_a_faint_concept_stays_below_the_threshold():
    peaks = scaled(torch.tensor([[[0, 8.0]], [[0, 7]], [[0, 1]], [[0, 0]]]), apart=False)[:, 0, 1]
    assert peaks[:2].tolist() == [1, 1]
    assert peaks[3] == 0 < peaks[2] < MapSettings.threshold


def test_smoothing_fills_a_region_and_stops_at_its_edge():
    picture, dot = torch.zeros(3, 32, 32), torch.zeros(1, 32, 32)
    picture[0, 8:16, 8:16], dot[0, 14, 14] = 1, 1
    smooth = edge_aware(dot, picture, 0.15)[0]
    assert torch.equal(smooth > 0.1 * smooth.max(), picture[0] > 0)


@settings(max_examples=20)
@given(st.integers(1, 90), st.integers(1, 90), st.floats(0.01, 1), st.booleans())
def test_smoothing_is_an_average_at_any_size(height, width, reach, blank):
    maps = torch.stack([noise(3, 4), torch.full((3, 4), 0.3)])
    smooth = edge_aware(maps, noise(3, height, width) * (not blank), reach)
    assert maps[0].min() - 1e-5 <= smooth[0].min() <= smooth[0].max() <= maps[0].max() + 1e-5
    torch.testing.assert_close(smooth[1], torch.full_like(smooth[1], 0.3))
