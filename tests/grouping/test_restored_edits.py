"""What the board wrote, read again after the pictures or their grouping have changed."""

from dataclasses import replace

import torch
from arranged import found, numbers_in, on_the_board, picture
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.api import FeatureFolder, UserError, apply_edits
from concept_discovery.kernels.concepts.concept import rivals_among
from concept_discovery.kernels.grouping import Group
from concept_discovery.kernels.grouping.edits import Found, read_board
from concept_discovery.kernels.pictures import InMemory

FIRST = [0, 1, 2, 3], [4, 5, 6], [7, 8], [9, 10]
TEXT = on_the_board(found(*FIRST), "<dog>: <c2> <c3>\n3.png\ndrop: <c4>")
CORRECTED = {"c1": [0, 1, 2], "dog": [3, 4, 5, 6, 7, 8]}


@given(st.lists(st.integers(0, 4), min_size=11, max_size=11).filter(any))
def test_what_was_seen_comes_back_however_the_pictures_are_clustered(labels):
    strays, *groups = ([n for n, own in enumerate(labels) if own == k] for k in range(5))
    edited = apply_edits(found(*filter(None, groups), strays=strays), TEXT)
    assert numbers_in(edited) == CORRECTED


def test_renamed_files_keep_their_corrections():
    renamed = found(*FIRST, names=[f"{10 - number}.png" for number in range(11)])
    assert apply_edits(renamed, TEXT).report["strays"] == ["1.png", "0.png"]


def test_new_photos_go_where_those_like_them_went_and_a_new_subject_gets_a_group():
    later = found([20, 21, 22], [0, 1, 2, 3, 11], [4, 5, 6, 12], [7, 8, 13], [9, 10, 14])
    edited = apply_edits(later, TEXT)
    expected = {"c1": [0, 1, 2, 11], "dog": [3, 4, 5, 6, 7, 8, 12, 13], "c6": [20, 21, 22]}
    assert numbers_in(edited) == expected
    assert edited.report["doubtful"] == ["11.png"]  # the user took its group apart
    assert edited.confirmed.tolist() == [True] * 11 + [False] * 7


def test_many_new_photos_do_not_follow_two_strays_or_one_old_photo():
    text = on_the_board(found([0, 1, 2, 3], strays=[4, 5]), "<dog>: <c1>")
    edited = apply_edits(found([0, 1, 2], [3, 4, 5, *range(10, 16)]), text)
    assert numbers_in(edited) == {"dog": [0, 1, 2, 3], "c2": [*range(10, 16)]}


def test_a_new_copy_goes_where_its_original_was_put():
    later = found([0, 1, 2, 3, 11], *FIRST[1:], copies={11: 3})
    assert 11 in numbers_in(apply_edits(later, TEXT))["dog"]


def test_removed_photos_find_their_places_again_after_further_corrections():
    fewer = found([0, 1, 2], [4, 5])
    text = on_the_board(fewer, "<rex>: <dog>", before=TEXT)
    assert numbers_in(apply_edits(fewer, text)) == {"c1": [0, 1, 2], "rex": [4, 5]}
    assert numbers_in(apply_edits(found(*FIRST), text)) == {
        "c1": [0, 1, 2],
        "rex": CORRECTED["dog"],
    }


def test_another_folder_is_left_alone_and_its_corrections_cost_the_first_nothing(tmp_path):
    Found.of(found(*FIRST)).save(store := FeatureFolder(tmp_path))
    names = [f"{number}.png" for number in range(11)]
    other = found([9, 30, 31, 32], [33, 34, 35], [36, 37], [38, 39], names=names)  # one is shared
    assert apply_edits(other, TEXT, store).report == other.report
    both = on_the_board(other, "<cat>: <c1>", before=TEXT)
    assert apply_edits(other, both).names[0] == "cat"
    assert numbers_in(apply_edits(found(*FIRST), both)) == CORRECTED


def test_pictures_that_are_read_at_another_size_keep_their_corrections(tmp_path):
    Found.of(found(*FIRST)).save(store := FeatureFolder(tmp_path))
    assert numbers_in(apply_edits(found(*FIRST, side=96), TEXT, store)) == CORRECTED


def test_other_settings_regroup_all_but_the_corrected_pictures():
    finer = found([0, 1], [2, 3], [4, 5, 6], [7, 8], [9, 10], num_groups=5)
    assert numbers_in(apply_edits(finer, TEXT)) == {
        "c1": [0, 1],
        "dog": CORRECTED["dog"],
        "c2": [2],
    }


def test_another_extractor_regroups_as_another_setting_does():
    text = on_the_board(replace(found([0, 1, 2], [3, 4]), extractor="pixels"), "<dog>: <c1>")
    better = replace(found([0, 1], [2, 3, 4]), extractor="my  own")
    assert numbers_in(apply_edits(better, text)) == {"dog": [0, 1], "c2": [2, 3, 4]}
    text = on_the_board(better, "<cat>: <c2>", before=text)
    same = replace(found([0], [1, 2, 3, 4]), extractor="my  own")
    assert numbers_in(apply_edits(same, text)) == {"dog": [0, 1], "cat": [2, 3, 4]}


def test_corrections_to_subjects_wait_while_looks_are_found_and_corrected():
    looks = found([0, 1, 2, 4], [5, 6, 7, 8, 9, 10], strays=[3], find="looks")
    looks = replace(looks, groups=tuple(replace(each, role="look") for each in looks.groups))
    assert not read_board(Found.of(looks), TEXT).added
    text = on_the_board(looks, "<warm>: group of 0.png", before=TEXT)
    assert numbers_in(apply_edits(found(*FIRST), text)) == CORRECTED


def test_deleting_the_dropped_one_of_two_equal_files_leaves_the_other_in_its_group():
    def of(*groups, shown):
        arranged = found(*groups)
        pictures = InMemory(list(map(picture, shown)), arranged.pictures.names)
        return replace(arranged, pictures=pictures)

    both, one = of([0, 1], [2, 3], shown=[0, 2, 2, 3]), of([0], [2, 3], shown=[0, 2, 3])
    text = on_the_board(both, "drop: 1.png")
    for written in (text, on_the_board(one, "<c1>: 0.png", before=text)):
        assert numbers_in(apply_edits(one, written)) == {"c1": [0], "c2": [2, 3]}


def test_corrections_that_do_not_apply_are_mentioned(caplog):
    apply_edits(found(*FIRST), TEXT)
    assert not caplog.text
    apply_edits(found([30, 31]), TEXT)
    assert "are for other pictures" in caplog.text


def test_the_users_folders_outrank_what_was_only_seen():
    def in_folders(**folders):
        groups = found(*folders.values())
        named = tuple(Group(name, "subject") for name in folders)
        return replace(groups, groups=named, confirmed=~groups.confirmed)

    text = on_the_board(in_folders(a=[0, 1, 2, 3], b=[4, 5, 6]), "<rex>: <a>\n4.png")
    edited = apply_edits(in_folders(a=[0, 1, 2], renamed=[4, 5, 6], new=[3]), text)
    assert numbers_in(edited) == {"rex": [0, 1, 2, 4], "renamed": [5, 6], "new": [3]}


TARGETS = st.sampled_from(["drop", "new", "new look", "split", "<c1>", "<c4>", "<x>", "look <y>"])
ITEMS = st.builds("{}{}.png".format, st.sampled_from(["", "group of "]), st.integers(0, 7))


@given(st.lists(st.builds("{}: {}".format, TARGETS, ITEMS), max_size=8))
def test_any_corrections_give_sound_groups_whether_recorded_step_by_step_or_not(lines):
    looks = [[0, 1, 3, 5], [2, 4, 6]]
    groups = found([0, 1, 2], [3, 4], [5, 6], looks=looks, strays=[7], doubtful=[2], copies={1: 0})
    text, edited = "", groups
    for line in lines:
        try:
            edited = apply_edits(groups, f"{text}\n{line}")
        except UserError:
            continue
        text = on_the_board(groups, line, before=text)
        assert apply_edits(groups, text).report == edited.report
    assert edited.members.any(0).all()
    assert len(set(edited.names)) == len(edited.names)
    for role in rivals_among(edited.roles):
        assert torch.equal(edited.members[:, role].sum(1), edited.members.any(1).long())
        assert torch.allclose(edited.soft_assignment[:, role].sum(1), torch.tensor(1.0))
    assert all(edited.members[c].equal(edited.members[o]) for c, o in edited.duplicates.items())
