"""Corrections as people write them."""

import unicodedata
from dataclasses import replace

import pytest
import torch
from arranged import found, numbers_in, on_the_board, picture

from concept_discovery.api import UserError, apply_edits
from concept_discovery.kernels.concepts.discovery.assignment import by_groups
from concept_discovery.kernels.grouping import Group
from concept_discovery.kernels.pictures import InMemory

GROUPS = found([0, 1, 2], [3, 4], [5, 6, 17, 18, 19], strays=[9], doubtful=[2, 4])
AS_FOUND = numbers_in(GROUPS)


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("", {}),
        ("<c2>: 0.png", {"c1": [1, 2], "c2": [0, 3, 4]}),
        ("<c2>: 9.png", {"c2": [3, 4, 9]}),
        ("<old boot>: <c1>", {"c1": None, "old boot": [0, 1, 2]}),
        (
            "<boot>:\ngroup of 1.png\ngroup of 3.png",
            {"c1": None, "c2": None, "boot": [0, 1, 2, 3, 4]},
        ),
        ("<c1>: <c2>", {"c1": [0, 1, 2, 3, 4], "c2": None}),
        ("drop: <c2>\n0.png", {"c1": [1, 2], "c2": None}),
        ("drop:\n<c2>\n0.png", {"c1": [1, 2], "c2": None}),
        ("drop: <c3>\nnew: 0.png, 3.png", {"c1": [1, 2], "c2": [4], "c3": None, "c4": [0, 3]}),
        ("split: <c3>", {"c3": [17, 18, 19], "c4": [5, 6]}),
        ("drop: 0.png\n<c1>: 0.png", {}),
        ("\ufeff\r\n  DROP :\r\n\t'0.PNG' \r\n\r\n", {"c1": [1, 2]}),
        ("drop: #0123456789ab", {}),
    ],
)
def test_commands_are_carried_out_in_order_and_the_board_records_their_result(text, changed):
    expected = {name: own for name, own in (AS_FOUND | changed).items() if own}
    assert numbers_in(apply_edits(GROUPS, text)) == expected
    assert numbers_in(apply_edits(GROUPS, on_the_board(GROUPS, text))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("c1 = dog", "Line 1 .* Begin with `<name>:`"),
        ("drop: 0.png\n\n99.png", "Line 3 .* no picture '99.png'"),
        ("drop: 0.png, 99.png", "no picture '99.png'"),
        ("drop: 0.png\ndog: 1.png", "Line 2 .* Begin with `<name>:`"),
        ("<dog>: <c9>", "no group <c9>. The groups are <c1>, <c2>, <c3>"),
        ("<dog>:\n<c1>: 0.png", "Line 1 .* Nothing is listed"),
        ("<dog>\n0.png", "Line 1 .* Begin with `<name>:`"),
        ("<dog>: 0.png\ndrop\n1.png", "Line 2 .* Begin with `<name>:`"),
        ("<a = b>: 0.png", "is no name"),
        ("<...>: 0.png", "is no name"),
        ("<dog>: group of 9.png", "is in no group"),
        ("look <warm>: 0.png", "No looks were found"),
        ("split: 0.png", "Only a group"),
        ("<c1>: <c2>\nnew: 0.png\nsplit: group of 0.png", "only one picture"),
        ("drop: <c1> <c2> <c3>", "drops every picture"),
        ("board 0123456789ab\n| drop: #12", "Line 2 .* did not write '#12'"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        apply_edits(GROUPS, text)


def test_a_picture_goes_by_any_name_that_only_it_has():
    names = ["a/1.png", "b/1.png", "b/café, 2.png", "<b>.png", "x.png", "c/x.png"]
    groups = found([0, 1, 2, 3, 4, 5], names=names)
    decomposed = unicodedata.normalize("NFD", "Café, 2.png")
    dropped = apply_edits(groups, f"drop:\nb\\1.png\n{decomposed}\n<b>.png\nx.png").report["strays"]
    assert dropped == names[1:5]
    with pytest.raises(UserError, match=r"could be 'a/1\.png' or 'b/1\.png'"):
        apply_edits(groups, "drop: 1.png")


@pytest.mark.parametrize("written", [str, lambda text: on_the_board(GROUPS, text)])
def test_a_name_changes_no_training_and_a_correction_leaves_the_model_nothing_to_move(written):
    before, named = by_groups(GROUPS), by_groups(apply_edits(GROUPS, written("<boot>: <c2>")))
    assert [group.name for group in named.starts] == ["c1", "boot", "c3"]
    assert before.candidates.any()
    assert torch.equal(named.members, before.members)
    assert torch.equal(named.candidates, before.candidates)

    corrected = apply_edits(GROUPS, written("<c2>: 0.png"))
    assert corrected.confirmed.all()
    assert not by_groups(corrected).candidates.any()


def test_a_group_keeps_its_words_and_repeats_and_only_the_suggestions_that_still_fit():
    groups = replace(
        GROUPS, groups=(Group("dog", "subject", ("pug",), "sks dog", 7), *GROUPS.groups[1:])
    )
    merged, *_ = apply_edits(groups, "<dog>: <c3>\n<rex>: <dog>").groups
    assert merged == Group("rex", "subject", ("pug",), "sks dog", 7)
    assert apply_edits(groups, "new: 0.png").groups[-1] == Group("c4", "subject", (), "sks dog", 7)


def test_copies_follow_their_original_and_can_be_taken_from_it():
    groups = found([0, 1, 2, 3], [4], copies={1: 0, 2: 0})
    moved = apply_edits(groups, "<c2>: 0.png")
    assert (numbers_in(moved)["c2"], moved.duplicates) == ([0, 1, 2, 4], {1: 0, 2: 0})
    best_kept = apply_edits(groups, "drop: 0.png\n<c1>: 1.png, 2.png")
    assert (best_kept.strays, best_kept.duplicates) == ([0], {2: 1})


def test_of_two_equal_files_one_can_be_dropped():
    groups = found([0, 1, 2], copies={1: 0})
    groups = replace(groups, pictures=InMemory([picture(0), picture(0), picture(2)]))
    assert apply_edits(groups, on_the_board(groups, "drop: 1.png")).strays == [1]


def test_a_picture_has_one_subject_and_one_look_or_neither():
    groups = found([0, 1], [2, 3], looks=[[0, 2], [1, 3]], strays=[4])
    text = "<c4>: 0.png\nlook <warm>: group of 2.png\ndrop: 3.png\n<c2>: 4.png"
    expected = {"c1": [0, 1], "c2": [2, 4], "warm": [2, 4], "c4": [0, 1]}
    for written in (text, on_the_board(groups, text)):
        assert numbers_in(apply_edits(groups, written)) == expected
    with pytest.raises(UserError, match="<c1> is a subject, so it cannot take a look"):
        apply_edits(groups, "<c1>: <c3>")


def scenes(*stripes):
    """Two scenes, in which each part covers those of four upright stripes."""
    masks = torch.zeros(2, len(stripes), 16, 4, 4, dtype=torch.uint8)
    for part, own in enumerate(stripes):
        masks[:, part, :, own] = 255
    groups = found(*[[0, 1]] * len(stripes), find="parts")
    parts = tuple(replace(group, role="part") for group in groups.groups)
    return replace(groups, groups=parts, masks=masks.flatten(3), points={})


def test_parts_are_known_by_where_they_lie_and_take_their_masks_along():
    text = on_the_board(scenes([0], [1], [2], [3]), "<cup>: <c1> <c3>\ndrop: <c2>")
    edited = apply_edits(scenes([3], [2], [1], [0]), text)
    assert edited.names == ["cup", "c4"]
    assert torch.equal(edited.masks, scenes([0, 2], [3]).masks)
    with pytest.raises(UserError, match="has several parts"):
        apply_edits(scenes([0], [1]), "<c1>: 0.png")
