import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from scipy.spatial.distance import pdist
from scipy.stats import entropy

from concept_discovery.backends.resident import Resident
from concept_discovery.demo.garments import GARMENTS
from concept_discovery.demo.training.clip import FOLDER as DEMO_CLIP
from concept_discovery.formats.picture_folders import list_pictures
from concept_discovery.formats.pictures import read_pictures
from concept_discovery.kernels.concepts.analysis.class_names import classes_in_names
from concept_discovery.kernels.concepts.analysis.metrics import divergences, diversity, evaluate
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.errors import UnknownClassError, UserError
from concept_discovery.networks.extractors import load_extractor
from concept_discovery.networks.extractors.imagenet import imagenet_index
from concept_discovery.sheets.summaries import evaluation_summary

CLASSES = ["tench", "English springer", "church", "golf ball", "parachute"]


@pytest.fixture(scope="module")
def resnet():
    return Resident(load_extractor("timm/resnet50.a1_in1k"))


@given(st.lists(st.integers(1, 500), min_size=1, max_size=12))
def test_divergences_agree_with_scipy(counts):
    found, uniform = divergences(torch.tensor(counts)), [1] * len(counts)
    assert found["kl_to_uniform"] == pytest.approx(entropy(counts, uniform), abs=1e-7)
    assert found["kl_from_uniform"] == pytest.approx(entropy(uniform, counts), abs=1e-7)


def test_an_empty_class_gives_finite_divergences():
    found = divergences(torch.tensor([10, 0]))
    assert found["kl_to_uniform"] == pytest.approx(math.log(2))
    assert 5 < found["kl_from_uniform"] < math.inf


@given(st.integers(2, 30), st.integers(0, 1000))
def test_diversity_is_scipys_mean_cosine_distance(count, seed):
    features = torch.randn(count, 7, generator=torch.Generator().manual_seed(seed)) + 1
    assert diversity(features)["diversity"] == pytest.approx(pdist(features, "cosine").mean())


def test_one_picture_has_no_diversity():
    assert evaluate(Resident(load_extractor("pixels")), [torch.ones(3, 8, 8)])["diversity"] is None


def test_resnet_counts_photos_of_the_classes_and_no_others(resnet, samples):
    photos = list_pictures(samples / "photos" / "imagenette")
    first = {name.split("/")[0]: path for name, path in reversed(photos.items())}
    pictures = read_pictures([first.pop(name.lower().replace(" ", "_")) for name in CLASSES], 256)
    assert evaluate(resnet, read_pictures(list(first.values()), 256), CLASSES)["accuracy"] == 0
    report = evaluate(resnet, pictures, CLASSES)
    assert report["accuracy"] >= 0.8
    assert "highest of all 1,000" in report["rule"]
    assert report["labels"] == CLASSES
    # These weights were trained with another loss, and the paper's 10 would fail most photos.
    assert evaluate(resnet, pictures, CLASSES, threshold=10)["accuracy"] < 0.5


def test_only_the_papers_own_weights_get_its_threshold(resnet, tmp_path):
    """Other weights stand in for the download under the paper's name."""
    file = tmp_path / "timm-resnet50.tv_in1k.safetensors"
    save_file(resnet.network.model.state_dict(), file)
    papers = Resident(load_extractor("timm/resnet50.tv_in1k", roots=[tmp_path]))
    assert "logit above 10" in evaluate(papers, [torch.ones(3, 8, 8)], ["tench"])["rule"]
    assert load_extractor("timm/resnet50.tv_in1k", weights=file).threshold is None
    assert resnet.network.threshold is None


def test_clip_counts_pictures_of_the_classes_and_sees_a_lopsided_set(unseen_set):
    clip = Resident(load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent]))
    classes = ["trousers", "sneaker", "bag"]
    even = evaluate(clip, unseen_set(classes, each=20, seed=5).pictures, classes * 2)
    lopsided = evaluate(clip, unseen_set(["bag"], each=60, seed=5).pictures, classes)
    others = unseen_set(["pullover", "coat"], each=30, seed=5).pictures
    assert even["accuracy"] > 0.9
    assert evaluate(clip, others, classes)["accuracy"] < 0.3
    assert evaluate(clip, others, classes, threshold=-1)["accuracy"] == 1
    assert even["kl_to_uniform"] < 0.02 < 0.8 < lopsided["kl_to_uniform"]
    assert even["diversity"] > lopsided["diversity"]


@pytest.mark.parametrize("name", ["golf ball", "Golf_Ball", "golf-ball", "n03445777"])
def test_an_imagenet_class_is_found_by_name_or_id(name):
    assert imagenet_index(name) == 574


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["crane"], "more than one ImageNet class.*n02012849"),
        (["chiwawa", "tench"], "not one of ImageNet's"),
        (["tench", "Tinca tinca"], "are one class"),
    ],
)
def test_unclear_class_names_are_refused(resnet, classes, message):
    with pytest.raises(UserError, match=message):
        evaluate(resnet, [torch.ones(3, 8, 8)], classes)


def test_an_extractor_without_classes_is_refused():
    with pytest.raises(UserError, match="pixels knows no classes"):
        evaluate(Resident(load_extractor("pixels")), [torch.ones(3, 8, 8)], ["tench"])


@pytest.fixture
def clip():
    return Resident(load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent]))


def test_the_plain_shares_stand_beside_the_papers_thresholded_one(clip, unseen_set):
    classes = ["trousers", "sneaker", "bag"]
    drawn = unseen_set(classes, each=4, seed=5)
    names = [f"{GARMENTS[garment]}/{n}.png" for n, garment in enumerate(drawn.garments)]
    names[0], names[1] = "loose.png", names[1].replace(GARMENTS[drawn.garments[1]], "coat")
    clip.network.threshold = 0.999
    report = evaluate(clip, drawn.pictures, [f"<{name}>" for name in classes], names=names)
    assert report["labels"] == [GARMENTS[garment] for garment in drawn.garments]
    assert (report["share_right"], report["pictures_of_known_class"]) == (1, 10)
    assert report["accuracy"] == report["paper_accuracy"] == 0 < 0.9 < report["share_recognised"]
    lines = {line.name: line for line in evaluation_summary(report).lines}
    assert (lines["Plain share right"].value, lines["Paper's accuracy"].value) == ("100%", "0%")
    own = evaluate(clip, drawn.pictures, classes, threshold=-1)
    assert (own["accuracy"], own["paper_accuracy"], own["share_right"]) == (1, 0, None)
    assert "recognised: 100% (12 of 12" in str(evaluation_summary(own))
    assert "above -1" in str(evaluation_summary(own))


def test_the_summary_calls_the_divergence_from_uniform_the_papers(clip, unseen_set):
    drawn = unseen_set(["trousers", "bag"], each=4, seed=5)
    report = evaluate(clip, [*drawn.pictures, *[drawn.pictures[0]] * 8], ["trousers", "bag"])
    expected = entropy([1, 1], [12, 4])
    assert f"Paper's KL: {expected:.3f} (" in str(evaluation_summary(report))


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Hot_Dog/1.jpg", 1),
        ("10_sks dog/with a c1.jpg", 0),
        ("run 3/c1_00001_.png", 2),
        ("c10_00001_.png", None),
        ("dog and c1.png", None),
        ("dogma/1.png", None),
    ],
)
def test_a_pictures_class_is_read_from_its_folder_or_else_its_file(name, found):
    assert classes_in_names([name], ["dog", "hot dog", "c1", "-"]) == [found]


@pytest.fixture
def own_set(unseen_set):
    """Concepts whose names say nothing: trousers, sneakers, and an embedding without pictures."""
    drawn, vectors = unseen_set(["trousers", "sneaker"], each=6, seed=1), {"l": torch.zeros(1, 8)}
    concepts = tuple(Concept(name, vectors) for name in ("c1", "Rex", "bare"))
    weights = drawn.garments[:, None] == torch.tensor([*drawn.garments.unique(), -1])
    return ConceptSet(
        "SD1", concepts, tuple(Source.of("", each) for each in drawn.pictures), weights.float()
    )


def test_a_sets_own_names_are_judged_by_its_pictures(clip, own_set, unseen_set):
    drawn = unseen_set(["trousers", "sneaker", "bag"], each=5, seed=2)
    truth = [{"trousers": "c1", "sneaker": "Rex"}.get(GARMENTS[each]) for each in drawn.garments]
    names = [f"{name}_00001_.png" for name in truth]
    report = evaluate(clip, drawn.pictures, ["<c1>", "Rex"], names=names, concepts=own_set)
    assert (report["share_right"], report["pictures_of_known_class"]) == (1, 10)
    refused = [name for name, clear in zip(truth, report["recognised"], strict=True) if not clear]
    assert refused in ([None] * 4, [None] * 5)
    assert report["paper_accuracy"] is None


def test_concepts_that_cannot_be_judged_are_named(clip, own_set):
    picture = [torch.ones(3, 8, 8)]
    with pytest.raises(UnknownClassError, match="'c1' is the number of a concept"):
        evaluate(clip, picture, ["c1", "bag"])
    with pytest.raises(UserError, match="<bare> has no pictures"):
        evaluate(clip, picture, concepts=own_set)
    with pytest.raises(UserError, match="<bare> has no pictures"):
        evaluate(clip, picture, concepts=ConceptSet.without_pictures("SD1", own_set.concepts[2]))
    with pytest.raises(UserError, match="'bag' is none of the concepts: c1, Rex, bare"):
        evaluate(clip, picture, ["bag"], concepts=own_set)
    first, *others = own_set.concepts
    mixed = replace(own_set, concepts=(first, *(replace(each, role="look") for each in others)))
    with pytest.raises(UserError, match="one kind at a time"):
        evaluate(clip, picture, ["c1", "Rex"], concepts=mixed)
    assert evaluate(clip, picture, concepts=mixed)["counts"] == {"c1": 1}
