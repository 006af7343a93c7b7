"""Weights as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from concept_discovery.kernels.errors import UserError
from concept_discovery.kernels.matching.weights import parse_weights

SEVEN_TO_THREE = [
    *("0,7 0,3", "0,7; 0,3", "0,7;0,3", "0,7, 0,3", "0,7\t0,3\r\n", "0,7\n0,3", "0,7 0.3"),
    *("0.7,0.3", "7,3", "7 , 3", "0,700 0,300", "7,000 3,000", "1,4 0,6", "3,5 1,5,"),
    *("70% 30%", "70 %, 30 %", "70%/30%", "17,5\xa0% 7,5\xa0%", "7/10 3/10", "7/10,3/10"),
    *("70/30", "70 / 30", "7:3", "7 : 3", "0,7:0,3", "[0.7, 0.3]", "(7,3)", "7e-1 +.3"),
    *("\uff17\uff0c\uff13", "\uff10\uff0e\uff17\u3000\uff10\uff0e\uff13", "7\u30013"),
    *("\u0660\u066b\u0667\u060c \u0660\u066b\u0663", "\u096d \u0969"),
]


@pytest.mark.parametrize("text", SEVEN_TO_THREE, ids=ascii)
def test_each_spelling_gives_what_was_meant(text):
    assert parse_weights(text, 2).tolist() == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize(
    ("text", "count", "cause"),
    [
        ("0,7 0,3", 4, r"2 weights for 4 .* read as 0\.7 0\.3"),
        ("0,5 1", 3, r"2 weights for 3 .* read as 0\.5 1"),
        ("1,000 500", 2, "'1,000' could be a whole number or a decimal"),
        ("0,05", 2, "'0,05' could be one number or several"),
        ("0,05,0,95", 4, "could be one number or several"),
        ("70% 30", 2, "all the weights with a %"),
        ("1:0.7 2:0.3", 4, r"'0\.7 2' is not one"),
        ("1_0 1", 2, "'1_0' is not one"),
        ("1\xbd 1", 2, "is not one"),
        ("1/0 1", 2, "'1/0' is not one"),
        ("1 \u22121", 2, "not negative"),
        ("-0,5 1", 2, "not negative"),
    ],
    ids=ascii,
)
def test_what_has_two_readings_or_none_is_an_error_that_says_why(text, count, cause):
    with pytest.raises(UserError, match=cause):
        parse_weights(text, count)


def test_a_single_weight_may_have_a_decimal_comma():
    assert parse_weights("0,5", 1).tolist() == [1]


@given(
    st.lists(st.integers(1, 9999), min_size=2, max_size=6),
    st.sampled_from([" ", ", ", ";", "; ", "\t", "\r\n"]),
    st.integers(1, 12),
)
def test_decimal_commas_give_the_weights_of_points_and_no_other_count(cents, separator, count):
    """As a spreadsheet writes them, whole numbers have no comma."""
    text = separator.join(f"{each / 100:g}".replace(".", ",") for each in cents)
    expected = [each / sum(cents) for each in cents]
    assert parse_weights(text, len(cents)).tolist() == pytest.approx(expected)
    if count != len(cents):
        with pytest.raises(UserError, match=f"{len(cents)} weights"):
            parse_weights(text, count)
