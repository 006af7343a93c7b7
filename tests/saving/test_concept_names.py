"""A name from a card belongs to its concept, and a typed one to whichever concept has the old."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sets import made_up

from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.kernels.concepts.as_trained import prompts_for, resolution_for
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.kernels.concepts.renaming import with_name
from concept_discovery.kernels.errors import UserError

FIRST, SECOND = made_up(), made_up(seed=1)


def test_each_set_keeps_its_own_names_wherever_its_concepts_stand():
    text = with_name(with_name("", FIRST.concepts[0], "bag"), SECOND.concepts[1], "coat")
    assert edit(FIRST, rename=text).names == ["bag", "c2"]
    assert edit(SECOND, rename=text).names == ["c1", "coat"]
    assert edit(made_up(seed=2), rename=text).names == ["c1", "c2"]
    assert edit(SECOND, "c1_2, c2", text, more=FIRST).names == ["bag", "coat"]


def test_a_typed_name_goes_to_any_set_except_where_a_card_has_said_otherwise():
    text = with_name("c1 = boot", FIRST.concepts[0], "bag")
    assert [edit(each, rename=text).names[0] for each in (FIRST, SECOND)] == ["bag", "boot"]
    assert with_name(text, FIRST.concepts[0], "boot") == "c1 = boot"
    assert edit(FIRST, rename=with_name(text, FIRST.concepts[0], "c1")).names[0] == "c1"


def test_an_identity_outlasts_a_rename_a_save_and_an_export(tmp_path):
    embedding, _, whole = save_concepts(edit(FIRST, rename="c1 = bag"), "x", [tmp_path]).files
    text = with_name("", FIRST.concepts[0], "tote")
    assert edit(load_concepts(whole), rename=text).names == ["tote", "c2"]
    assert edit(load_concepts(embedding), rename=text).names == ["tote"]


@pytest.mark.parametrize("line", ["c7 = c2", "c7 = bag", "c1 = c2", "shoe = bag"])
def test_a_rename_of_something_unknown_is_refused_even_if_the_new_name_exists(line):
    with pytest.raises(UserError, match="There is no concept"):
        edit(edit(FIRST, rename="c1 = bag"), rename=line)


def test_a_set_that_was_saved_with_its_new_names_passes_the_same_edit_again():
    assert edit(edit(FIRST, rename="c1 = hat"), rename="c1 = hat").names == ["hat", "c2"]


@given(st.lists(st.text("ab ,;=<>-#\n猫", max_size=7), max_size=3))
def test_a_name_on_a_card_is_refused_or_changes_that_concept_alone(names):
    concepts, text = edit(FIRST, rename="c1 = sun, low"), "c2 = other"
    for name in names:
        try:
            text = with_name(text, concepts.concepts[0], name)
        except UserError:
            continue
        first, second = edit(concepts, rename=text).names
        assert (first in name, second) == (True, "other")


def test_merged_concepts_keep_their_own_templates_and_resolution_also_when_saved(tmp_path):
    def trained(concepts, **how):
        return replace(concepts, concepts=tuple(replace(c, **how) for c in concepts.concepts))

    sketches = trained(FIRST, templates=("a sketch of {}", "{}"), resolution=256)
    merged = edit(sketches, "c1, c1_2", more=trained(SECOND, templates=("{} toy",), resolution=384))
    for each in (merged, load_concepts(save_concepts(merged, "x", [tmp_path]).files[-1])):
        around = [(before, after) for before, _, after in prompts_for(each)]
        assert around == [("a sketch of ", ""), ("", " toy")]
        assert (resolution_for(each, 0), resolution_for(edit(each, "c1"), 0)) == (384, 256)
