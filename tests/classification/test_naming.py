from dataclasses import replace

import pytest
import torch

from concept_discovery.backends.resident import Resident
from concept_discovery.demo.garments import GARMENTS, TINTS
from concept_discovery.demo.training.clip import FOLDER as DEMO_CLIP
from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.kernels.concepts.analysis.naming import (
    name_concepts,
    suggest_names,
)
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.pictures import thumbnail
from concept_discovery.networks.extractors import load_extractor
from concept_discovery.networks.extractors.words import nouns

VECTORS = {"l": torch.zeros(1, 8)}


@pytest.fixture(scope="module")
def reader():
    return Resident(load_extractor("open_clip/demo-clip", roots=[DEMO_CLIP.parent]))


def set_of(pictures, *groupings):
    """One concept for each group of each (role, groups [N]) pair."""
    roles = [role for role, groups in groupings for _ in groups.unique()]
    concepts = tuple(Concept(f"c{k}", VECTORS, role) for k, role in enumerate(roles, 1))
    weights = torch.cat([groups[:, None] == groups.unique() for _, groups in groupings], dim=1)
    sources = tuple(Source("", thumbnail(picture)) for picture in pictures)
    return ConceptSet("SD1", concepts, sources, weights / len(groupings))


def test_subjects_and_looks_get_their_true_names_from_the_whole_vocabulary(reader, unseen_set):
    drawn = unseen_set(GARMENTS, each=10, seed=1)
    concepts = set_of(drawn.pictures, ("subject", drawn.garments), ("look", drawn.tints))
    named = name_concepts(concepts, suggest_names(concepts, reader))
    assert named.names == [*GARMENTS, *TINTS]
    assert concepts.names[0] == "c1"


def test_two_concepts_of_one_thing_get_different_names(reader, unseen_set):
    concepts = set_of(
        unseen_set(["bag"], each=6, seed=3).pictures, ("subject", torch.arange(6) % 2)
    )
    namings = suggest_names(concepts, reader, ["bag", "boot", "dress"])
    assert [next(iter(naming.suggestions)) for naming in namings.values()] == ["bag", "bag"]
    assert len({naming.word for naming in namings.values()}) == 2
    with pytest.raises(UserError, match="2 concepts need as many different words"):
        suggest_names(concepts, reader, ["bag", "bag"])


def test_a_generated_sample_is_enough_and_a_bare_embedding_keeps_its_name(reader, unseen_set):
    bare = Concept("trousers", VECTORS)
    sample = thumbnail(unseen_set(["trousers"], each=1, seed=4).pictures[0])
    concepts = ConceptSet.without_pictures("SD1", bare, replace(bare, name="c1", thumbnail=sample))
    named = name_concepts(concepts, suggest_names(concepts, reader))
    assert named.names == ["trousers", "trousers_2"]
    with pytest.raises(UserError, match="no pictures to be named by"):
        suggest_names(ConceptSet.without_pictures("SD1", bare), reader)


def test_parts_are_named_by_their_samples_as_their_pictures_are_shared(reader, unseen_set):
    shared = tuple(Source("", thumbnail(p)) for p in unseen_set(["coat"], 8, seed=5).pictures)
    samples = (thumbnail(unseen_set([name], 1, seed=4).pictures[0]) for name in ("bag", "trousers"))
    parts = tuple(Concept(f"c{k}", VECTORS, "part", each) for k, each in enumerate(samples, 1))
    concepts = ConceptSet("SD1", parts, shared, torch.full((8, 2), 0.5))
    assert name_concepts(concepts, suggest_names(concepts, reader)).names == ["bag", "trousers"]


def test_an_extractor_without_words_is_refused():
    with pytest.raises(UserError, match="pixels cannot read words"):
        suggest_names(ConceptSet.without_pictures("SD1"), Resident(load_extractor("pixels")))


def test_the_vocabulary_has_everyday_things_and_no_labels_for_people():
    assert {"kitchen", "chihuahua", "geyser", "golf ball", "cat", "woman"} <= set(nouns())
    assert not {"idiot", "loser", "criminal", "immigrant"} & set(nouns())


def test_naming_again_replaces_suggestions_and_never_a_name_that_was_given(
    reader, unseen_set, tmp_path
):
    samples = [thumbnail(unseen_set([kind], each=1, seed=4).pictures[0]) for kind in GARMENTS[:2]]
    unnamed = (Concept(f"c{k}", VECTORS, thumbnail=each) for k, each in enumerate(samples, 1))
    concepts = ConceptSet.without_pictures("SD1", *unnamed)
    named = name_concepts(concepts, suggest_names(concepts, reader))
    corrected = edit(named, rename=f"{named.names[0]} = my own")
    loaded = load_concepts(save_concepts(corrected, "set", [tmp_path]).files[-1])
    again = name_concepts(loaded, namings := suggest_names(loaded, reader, ["sandal"]))
    assert again.names == ["my own", "sandal"]
    assert (namings["my own"].word, list(namings["my own"].suggestions)) == ("my own", ["sandal"])
