"""Likeness is measured on a run's own samples, says what to change, and never costs the run."""

import io
import json
from dataclasses import asdict, replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outcomes import CANCEL, assert_same, grouped, raise_at
from PIL import Image
from scipy.spatial.distance import cdist, pdist
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from concept_discovery.backends.resident import Resident
from concept_discovery.demo.scenes import scenes
from concept_discovery.formats.feature_folder import FeatureFolder
from concept_discovery.formats.finished_runs import ResultFolder
from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.formats.snapshots import SnapshotFolder
from concept_discovery.kernels.concepts.analysis.likeness import (
    MOST_PICTURES,
    closeness,
    count_copies,
    measure_likeness,
    own_pictures,
    within_spread,
)
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.concepts.likeness import Likeness
from concept_discovery.kernels.grouping import GroupSettings, find_groups
from concept_discovery.kernels.pictures import InMemory, resized, square, to_bytes
from concept_discovery.networks.extractors import at_hand, load_extractor
from concept_discovery.networks.extractors.plain import Pixels
from concept_discovery.nodes.discovery import DiscoverConcepts
from concept_discovery.sheets.cards import cards
from concept_discovery.sheets.discovery import discovery_sheet

PIXELS = Resident(load_extractor("pixels"))
GOOD = Likeness(0.9, 1.1, 1.0, copies=0, samples=3, pictures=5, extractor="pixels")
NO_TRAINING = raise_at(0, AssertionError("it trained again"))


def concept_set(pictures, weights, roles=None, masks=None):
    weights = torch.as_tensor(weights).float()
    roles = roles or ["subject"] * weights.shape[1]
    concepts = tuple(Concept(f"c{k}", {}, role) for k, role in enumerate(roles))
    sources = tuple(Source.of(str(n), each) for n, each in enumerate(pictures))
    return ConceptSet("SD1", concepts, sources, weights, masks=masks)


def measured(concepts, pictures, *samples, features=PIXELS, **options):
    drawn = [[to_bytes(each) for each in own] for own in samples]
    return measure_likeness(concepts, drawn, InMemory(pictures), features, **options)


def likenesses(found):
    return [concept.likeness for concept in found.concepts.concepts]


def photo(seed, height=96, width=144):
    return resized(torch.rand(3, 6, 9, generator=torch.manual_seed(seed)), height, width)


def recompressed(picture):
    to_pil_image(picture).save(file := io.BytesIO(), "JPEG", quality=30)
    return pil_to_tensor(Image.open(file)) / 255


@given(st.integers(0, 999), st.integers(1, 4), st.integers(2, 6), st.floats(0.1, 10))
def test_the_score_follows_its_formula_at_any_scale(seed, samples, pictures, scale):
    generator = torch.manual_seed(seed)
    drawn, own = torch.randn(samples + pictures, 8, generator=generator).split([samples, pictures])
    blank = torch.full((8,), 5.0)
    to_own, unrelated = (cdist(each, own, "sqeuclidean").mean() for each in (drawn, blank[None]))
    among = pdist(own, "sqeuclidean").mean()
    assert closeness(drawn, own, None) == pytest.approx((among / to_own, to_own, among))
    score = closeness(scale * drawn, scale * own, scale * blank)[0]
    assert score == pytest.approx((unrelated - to_own) / (unrelated - among), rel=1e-4)
    assert closeness(blank[None], own, blank)[0] == 0


@pytest.mark.parametrize("count", [1, 3])
def test_one_picture_however_often_is_scored_only_against_an_empty_one(count):
    own, blank = torch.ones(count, 2), torch.zeros(2)
    near, far = (closeness(torch.full((1, 2), each), own, blank)[0] for each in (0.5, 0.1))
    assert far < 0.7 < near
    assert closeness(own, own, None)[0] is None


def test_other_pictures_of_its_kind_score_well_and_those_of_another_low(unseen_set):
    legs, bags = (list(unseen_set([name], 9, 0).pictures) for name in ("trousers", "bag"))
    concepts = concept_set(legs[:6], [[1]] * 6)
    (alike,), (unlike,) = (
        measured(concepts, legs[:6], each[6:], ignore_colour=True) for each in (legs, bags)
    )
    assert unlike.score < 0.7 < alike.score
    assert (unlike.verdict, unlike.samples, unlike.pictures) == ("low", 3, 6)


def test_a_look_is_judged_by_its_look_whatever_the_samples_show():
    warm, cold = (torch.tensor(each)[:, None, None] for each in ([1, 0.6, 0.2], [0.2, 0.5, 1]))
    pictures = [photo(n) * warm for n in range(5)]
    concepts = concept_set(pictures, [[1]] * 5, ["look"])
    samples = ([photo(n) * tint for n in range(5, 8)] for tint in (warm, cold))
    assert [measured(concepts, pictures, each)[0].verdict for each in samples] == ["good", "low"]


def test_a_part_is_compared_as_it_is_cut_from_its_scenes(unseen_set):
    drawn = scenes(["trousers", "sneaker"], 4, each=2, side=160, seed=0)
    masks = to_bytes(resized(drawn.truth.float(), 64, 64))
    concepts = concept_set(drawn.pictures, torch.ones(4, 2), ["part"] * 2, masks)
    legs = list(unseen_set(["trousers"], 3, 1).pictures)
    right, wrong = measured(concepts, list(drawn.pictures), legs, legs, ignore_colour=True)
    assert wrong.score < 0.7 < right.score


def test_copies_count_though_they_are_recompressed_shifted_cropped_or_mirrored():
    sources = [Source.of("", photo(n)) for n in range(3)]
    copies = [recompressed(photo(0)), photo(1)[:, 4:, 6:], square(photo(2), 64), photo(0).flip(2)]
    assert count_copies(copies, sources) == 4
    assert count_copies([photo(n) for n in range(3, 7)], sources) == 0
    assert count_copies([recompressed(photo(0)), photo(1)], sources[:1]) == 1


def test_a_sample_is_no_copy_if_the_pictures_are_still_nearer_to_each_other():
    burst = [Source.of("", photo(0)[:, n:, n:]) for n in range(3)]
    sample = photo(0).lerp(photo(1), 0.1)
    assert (count_copies([sample], burst), count_copies([sample], burst[:1])) == (0, 1)
    assert count_copies([sample], burst[:1] * 3) == 1


def test_a_copy_is_also_near_in_its_features():
    pictures = [photo(n) for n in range(5)]
    points = torch.tensor([[0.0], [1.0], [2.0]])
    assert within_spread(torch.tensor([[2.5], [4.0]]), points).tolist() == [True, False]
    assert within_spread(torch.tensor([[4.0]]), points[:1]).all()
    concepts = concept_set(pictures, torch.ones(5, 1))
    assert measured(concepts, pictures, [recompressed(pictures[3]), photo(9)])[0].copies == 1


def test_a_concept_is_measured_on_the_pictures_in_which_it_outweighs_its_rivals():
    weights = [[0.8, 0.2, 0.1, 0.3], [0.4, 0.6, 0.1, 0.3], [0, 0, 0, 0]]
    pictures = [photo(n) for n in range(3)]
    concepts = concept_set(pictures, weights, ["subject", "subject", "subject", "look"])
    assert [own_pictures(concepts, k) for k in range(4)] == [[0], [1], [], [0, 1]]
    found = measured(concepts, pictures, *[[photo(9)]] * 4)
    assert [each and each.pictures for each in found] == [1, 1, None, 2]
    many = own_pictures(replace(concepts, weights=torch.ones(500, 4)), 0)
    assert (len(set(many)), many[0], many[-1]) == (MOST_PICTURES, 0, 499)


def test_only_the_samples_pass_through_an_extractor_that_has_grouped_the_pictures(
    train, two_kinds, tmp_path, monkeypatch
):
    store, seen, forward = FeatureFolder(tmp_path), [], Pixels.forward
    groups = find_groups(InMemory(two_kinds[0]), PIXELS, GroupSettings(2), store)
    monkeypatch.setattr(Pixels, "forward", lambda own, x: seen.append(len(x)) or forward(own, x))
    found = train(replace(groups, features=PIXELS), samples=1, feature_store=store)
    assert (sum(seen), [each.extractor for each in likenesses(found)]) == (2, ["pixels"] * 2)


@pytest.fixture(scope="module")
def first(run):
    return run(samples=1)


def test_the_report_the_cards_the_sheet_and_a_saved_set_all_have_it(first, tmp_path):
    bare = tuple(replace(each, likeness=None) for each in first.concepts.concepts)
    without = replace(first, concepts=replace(first.concepts, concepts=bare))
    reported = json.loads(json.dumps(first.report))["likeness"]
    for own, entry, card in zip(likenesses(first), reported, cards(first.concepts), strict=True):
        shown = {"verdict": own.verdict, "advice": own.advice(has_lora=False)}
        assert (entry, card["likeness"]) == (asdict(own) | shown, {"score": own.score} | shown)
    assert without.report["likeness"] == [None, None]
    assert discovery_sheet(first).height > discovery_sheet(without).height
    saved = save_concepts(first.concepts, "set", [tmp_path])
    (file,) = (each for each in saved.files if each.suffix == ".concepts")
    assert [each.likeness for each in load_concepts(file).concepts] == likenesses(first)


def test_further_training_is_measured_anew_by_the_same_extractor_or_not_at_all(run, first):
    asked = []
    further = run(start=first.concepts, samples=1, extractors=lambda n: asked.append(n) or PIXELS)
    assert asked == ["pixels"]
    assert None not in likenesses(further)
    assert likenesses(further) != likenesses(first)
    assert likenesses(run(start=first.concepts, samples=1)) == [None, None]
    assert likenesses(run(start=first.concepts, extractors=pytest.fail)) == [None, None]


def test_a_failure_or_a_cancel_in_measuring_loses_no_training(
    train, two_kinds, tmp_path, monkeypatch, caplog
):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError

    groups = grouped(*two_kinds)
    kept = {"results": ResultFolder(tmp_path), "snapshots": SnapshotFolder(tmp_path), "samples": 1}
    with pytest.raises(CANCEL):
        train(groups, **kept, observe=raise_at(0, stage="Measuring likeness"))
    kept["observe"] = NO_TRAINING
    unloaded = train(groups, **kept, extractors=out_of_memory)
    with monkeypatch.context() as patched:
        patched.setattr(Pixels, "forward", out_of_memory)
        failed = train(groups, **kept, extractors=lambda _: PIXELS)
    assert likenesses(unloaded) == likenesses(failed) == [None, None]
    assert caplog.text.count("Likeness is not measured") == 2
    later = train(groups, **kept, extractors=lambda _: PIXELS)
    assert None not in likenesses(later)
    assert_same(later.concepts, failed.concepts)


def test_the_node_measures_with_the_extractor_that_its_groups_name(demo, two_kinds):
    groups = replace(grouped(*two_kinds), extractor="edges")
    inputs = demo._asdict() | {"groups": groups, "steps": 1, "samples": 1, "resolution": 0}
    found, *_ = DiscoverConcepts.execute(**{name: [each] for name, each in inputs.items()}).args
    assert [each.likeness.extractor for each in found.concepts] == ["edges"] * 2


@pytest.mark.parametrize("name", ["", "timm/resnet18.a1_in1k", "open_clip/ViT-B-32/openai"])
def test_no_extractor_is_downloaded_for_it(name, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(at_hand, "load_extractor", lambda name, roots: name)
    assert at_hand.extractor_at_hand(name, str, [tmp_path]) is None
    name = name or "dinov2-small"
    (tmp_path / f"{name.replace('/', '-')}.safetensors").touch()
    assert at_hand.extractor_at_hand(name, str, [tmp_path]) == name


@pytest.mark.parametrize(
    ("change", "has_lora", "summary", "advice"),
    [
        ({"score": 0.5}, False, "Likeness 50%, low", "`learn`"),
        ({"score": 0.5}, True, "Likeness 50%, low", "raise `steps`"),
        ({"copies": 2}, True, "Likeness 90%, copies", "2 of 3"),
        ({"score": None}, False, "Likeness unknown", "Add others"),
    ],
)
def test_a_poor_likeness_says_what_to_change(change, has_lora, summary, advice):
    poor = replace(GOOD, **change)
    assert poor.summary == summary
    assert advice in poor.advice(has_lora)
    assert (GOOD.summary, GOOD.advice(has_lora)) == ("Likeness 90%", "")


@pytest.mark.parametrize(
    "change", [{"score": float("nan")}, {"score": ""}, {"copies": -1}, {"extractor": None}]
)
def test_figures_that_no_measurement_gives_are_refused(change):
    with pytest.raises(ValueError, match="not valid"):
        replace(GOOD, **change)
