from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.kernels.concepts.concept import Concept, ConceptSet, Source
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.kernels.errors import UserError


def discovered(*names, pictures=2, width=4, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return ConceptSet(
        "SD1",
        tuple(Concept(name, {"l": torch.randn(1, width, generator=generator)}) for name in names),
        tuple(Source(f"{seed}-{n}.png", torch.zeros(3, 128, 128).byte()) for n in range(pictures)),
        torch.rand(pictures, len(names), generator=generator),
        {"method": "fast", "seed": seed},
        training={"step": torch.tensor(3)},
    )


THREE = discovered("c1", "c2", "c3")


@pytest.mark.parametrize("keep", ["c3, c1", "c3 c1", "<c3> <c1>", " c3;\r\nc1,", "c3,c1,c3"])
def test_keep_lists_concepts_in_order(keep):
    kept = edit(THREE, keep)
    assert kept.names == ["c3", "c1"]
    assert torch.equal(kept.weights, THREE.weights[:, [2, 0]])


@pytest.mark.parametrize(
    ("rename", "names"),
    [
        ("c1 = wheat field\r\n\r\nc3=a, b/c", ["wheat field", "c2", "a, b/c"]),
        ("c1=boat, c2 -> 麦田; <c3> => <sky>,", ["boat", "麦田", "sky"]),
        ("c1 = c2\nc2 = c1", ["c2", "c1", "c3"]),
        ("", ["c1", "c2", "c3"]),
    ],
)
def test_rename_changes_only_the_names(rename, names):
    edited = edit(THREE, rename=rename)
    assert edited.names == names
    assert all(a.vectors is b.vectors for a, b in zip(edited.concepts, THREE.concepts, strict=True))
    assert edited.training is None
    assert THREE.names == ["c1", "c2", "c3"]


def test_names_with_spaces_and_commas_can_be_kept():
    concepts = discovered("wheat", "field", "wheat field", "a, b")
    assert edit(concepts, "wheat field, <a, b>").names == ["wheat field", "a, b"]


@pytest.mark.parametrize("keep", ["monet, boot", "monet boot", "c1_2, boot, c2", "monet, c2"])
def test_keep_takes_new_names_and_a_rename_may_concern_what_is_left_out(keep):
    second = discovered("c1", seed=1)
    rename = f"c1 = gogh\nc1_2 = monet\n#{THREE.concepts[1].identity} = boot"
    kept = edit(THREE, keep, rename, second)
    assert kept.names == ["monet", "boot"]
    assert kept.concepts[0].vectors is second.concepts[0].vectors


def test_in_keep_the_name_that_a_concept_arrives_with_outranks_a_new_one():
    (kept,) = edit(THREE, "c1", "c1 = c2, c2 = c1").concepts
    assert kept.vectors is THREE.concepts[0].vectors


def test_kept_parts_keep_their_own_masks():
    masks = torch.arange(6).byte().view(2, 3, 1, 1)
    kept = edit(replace(THREE, masks=masks), "c3, c1", "c3 = oven")
    assert kept.masks.flatten(1).tolist() == [[2, 0], [5, 3]]


def test_two_painters_merge_and_each_keeps_its_pictures():
    monet = discovered("c1", "c2", "c1_2", pictures=3, seed=1)
    merged = edit(THREE, more=monet)
    assert merged.names == ["c1", "c2", "c3", "c1_3", "c2_2", "c1_2"]
    assert merged.settings == {"method": "fast"}
    pair = edit(THREE, "c1, c2_2", "c1 = gogh\nc2_2 = monet", monet)
    assert pair.names == ["gogh", "monet"]
    assert pair.concepts[1].vectors is monet.concepts[1].vectors
    assert {pair.pictures[n] for n in pair.strongest_pictures(1)} == set(monet.pictures)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"keep": "c1, c9"}, "no concept <c9>. The concepts are <c1>, <c2>, <c3>"),
        ({"rename": "c9 = a"}, "no concept <c9>"),
        ({"rename": "c1 = c2"}, "Two concepts would be named <c2>"),
        ({"rename": "c1 = a\nc1 = b"}, "renamed twice"),
        ({"rename": "c1 boat"}, "Cannot read 'c1 boat'"),
        ({"rename": "c1 ="}, "Cannot read"),
        ({"rename": "c1 = a<b"}, "cannot hold <"),
        ({"more": replace(THREE, family="SD2")}, "SD1 .* SD2"),
        ({"more": discovered("c1", width=8)}, "4 wide.*8 wide"),
        ({"more": discovered(*map(str, range(254)))}, "257 concepts, and the limit is 256"),
    ],
)
def test_bad_edits_say_what_to_change(options, problem):
    with pytest.raises(UserError, match=problem):
        edit(THREE, **options)


names = st.lists(st.sampled_from(["c1", "c2", "c1_2", "c1_2_2", "a b"]), min_size=1, unique=True)


@given(names, names, st.integers(0, 2))
def test_a_merge_loses_nothing_and_can_be_undone(first_names, second_names, pictures):
    first, second = discovered(*first_names), discovered(*second_names, pictures=pictures, seed=1)
    merged = edit(first, more=second)
    assert len(set(merged.names)) == len(first_names) + len(second_names)
    assert merged.weights.shape == (len(merged.pictures), len(merged.concepts))
    back = edit(merged, keep=", ".join(merged.names[len(first_names) :]))
    assert all(a.vectors is b.vectors for a, b in zip(back.concepts, second.concepts, strict=True))
    assert torch.equal(back.weights[len(first.pictures) :], second.weights)
