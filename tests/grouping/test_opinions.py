"""When a second opinion counts, on made-up points."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.benchmarks._grouped import rightly_grouped
from concept_discovery.kernels.concepts.grouping.opinion import reconsidered
from concept_discovery.kernels.concepts.grouping.view import View
from concept_discovery.kernels.rng import generator_for


def around(centres, labels, spread, seed=0):
    return centres[labels] + spread * torch.randn(
        len(labels), centres.shape[1], generator=generator_for(seed, spread)
    )


def confused(size=24):
    """Features that halve the first of three kinds and lump the others, and a true view."""
    halves = torch.arange(size) % 6
    centres = torch.eye(40)[[0, 0, 1, 1, 1, 1]]
    centres[:2, 2] = torch.tensor([0.6, -0.6])
    classes = halves // 2
    return around(centres, halves, 0.15), around(torch.eye(3, 20), classes, 0.05), classes


def heard(points, answers, count):
    """The groups after the opinion, and the pictures that it was asked about."""
    asked = []

    def opinion(pictures):
        asked.extend(pictures)
        return answers[pictures]

    return reconsidered(View("subject", points), count, int, opinion).grouping(count), asked


def test_an_opinion_mends_features_that_halve_one_kind_and_lump_two():
    points, answers, classes = confused()
    assert rightly_grouped(View("subject", points).grouping(3).groups, classes) < 0.7
    assert heard(points, answers, 3)[0].groups.equal(classes)


@pytest.mark.parametrize("kind", ["of something else", "blurred", "all alike"])
def test_an_opinion_that_is_no_better_changes_nothing(kind):
    points = confused()[0]
    answers = {
        "of something else": around(torch.eye(3, 20), torch.arange(24) // 8, 0.05),
        "blurred": around(points, torch.arange(24), 0.3),
        "all alike": torch.ones(24, 20),
    }[kind]
    found, asked = heard(points, answers, 3)
    assert asked
    assert found.closeness.equal(View("subject", points).grouping(3).closeness)


def test_each_group_favours_the_answer_that_its_pictures_are_highest_in():
    points, answers, _ = confused()
    assert heard(points, answers.roll(5, 1), 3)[0].favourites.tolist() == [5, 6, 7]
    unrelated = around(torch.eye(3, 20), torch.arange(24) // 8, 0.05)
    assert heard(points, unrelated, 3)[0].favourites is None
    assert heard(points, answers[:, :2], 3)[0].favourites is None


def test_no_opinion_is_asked_of_clear_groups_or_of_few_pictures():
    points, answers, _ = confused()
    assert not heard(answers, answers, 3)[1]
    assert not heard(points[:11], answers, 3)[1]
    assert not heard(points, answers, 9)[1]
    assert not heard(points, answers, 1)[1]


def test_even_a_small_group_of_a_large_set_is_asked_about_first():
    classes = torch.tensor([0] * 170 + [1] * 20 + [2] * 10)
    points = around(torch.eye(3, 200), classes, 0.2)
    asked = heard(points, points, 3)[1]
    assert len(set(asked)) == len(asked) == 64
    assert set(classes[asked[:6]].tolist()) == {0, 1, 2}


def test_a_large_sorted_set_is_sampled_by_neither_its_order_nor_its_wrong_groups():
    points, answers, classes = confused(300)
    order = classes.argsort()
    found, asked = heard(points[order], answers[order], 3)
    assert classes[order][asked].bincount(minlength=3).min() >= 15
    assert found.groups[classes[order] == 0].unique().tolist() == [0]  # the halves are joined


def test_an_opinion_need_not_be_clearer_where_the_groups_run_together():
    classes = torch.arange(24) // 8
    centres = torch.eye(3, 400)
    centres[2] = centres[1] + 0.2 * centres[2]
    points = around(centres, classes, 0.03)
    view = View("subject", points)
    assert reconsidered(view, 3, int, points.__getitem__).points.shape[1] == 800


@given(st.lists(st.integers(0, 23), min_size=1, max_size=20))
def test_copies_are_asked_about_once_and_change_nothing(copied):
    points, answers, classes = confused()
    rows = [*range(24), *copied]
    found, asked = heard(points[rows], answers[rows], 3)
    assert sorted(asked) == list(range(24))
    assert found.groups.equal(classes[rows])
