import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_reading import CONCEPTS, MASKS, NAMES, read, spelled

from concept_discovery.kernels.concepts.composition.parser import (
    CHARACTERS,
    TERMS,
    parse_negative,
    parse_terms,
)
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet
from concept_discovery.kernels.errors import UserError


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        (
            "a photo of <c1> AND a wheat field :0.7 AND <c2> :-0.5",
            [("a photo of {c1}", 1), ("a wheat field", 0.7), ("{c2}", -0.5)],
        ),
        ("cat:2 AND dog : +.5\r\nAND\tfox: 3.\n", [("cat", 2), ("dog", 0.5), ("fox", 3)]),
        ("two\nlines :2", [("two\nlines", 2)]),
        ("<c1>:0.5 AND (< c2 >:1.3)<c1>", [("{c1}", 0.5), ("({c2}:1.3){c1}", 1)]),
        ("wide 16:9 :2 AND 4:-1", [("wide 16:9", 2), ("4", -1)]),
        ("embedding:art_c1:0.5 AND embedding:7", [("embedding:art_c1", 0.5), ("embedding:7", 1)]),
        ("<salt AND pepper> on <16:9 (wide)>", [("{salt AND pepper} on {16:9 (wide)}", 1)]),
        (r"\<c9> \(a AND b\)", [(r"<c9> \(a", 1), (r"b\)", 1)]),
        ("麦\uff1a0.5 AND 16\uff1a9", [("麦", 0.5), ("16\uff1a9", 1)]),
        ("sad :( AND (happy)", [("sad :(", 1), ("(happy)", 1)]),
        ("", [("", 1)]),
    ],
)
def test_terms_and_weights_are_read(text, terms):
    assert read(text) == terms


@pytest.mark.parametrize(
    "text",
    [
        "SALT and PEPPER",
        "SANDY BAND ANDES AND_MORE",
        "(red:1.2)",
        "((red) :0.5)",
        "16:9",
        "at 12:30",
        "aspect ratio : 16:9",
        "sizes: 1, 2, 3",
        "title: a cat",
        "a sign that says:",
        "happy :) :D",
        "I <3 cats > dogs, a < b > c, >_<",
        "a MASK, twelve STEPS (stone)",
        "embedding:black-AND-white",
        "[cat:dog:0.5]",
        "<|startoftext|>",
    ],
)
def test_text_stays_text(text):
    assert read(text) == [(text, 1)]


def test_the_negative_holds_concepts_but_no_operators():
    assert spelled(parse_negative("<c2> AND fog :2", CONCEPTS)) == "{c2} AND fog :2"


@pytest.mark.parametrize(
    ("text", "line", "column", "problem"),
    [
        ("a cat AND\n  <c9>", 2, 3, "no concept <c9>. The concepts are <c1>, <c2>"),
        ("a <c1 AND <c2>", 1, 3, "closing '>'"),
        ("AND a cat", 1, 1, "text before it"),
        ("a AND AND b", 1, 3, "text after it"),
        ("a AND_PERP :0.5", 1, 3, "AND_PERP needs some text"),
        ("(a AND b:1.2)", 1, 4, "parentheses"),
        ("a :0,5 AND b", 1, 3, "one number"),
        ("a :0.5, AND b", 1, 3, "one number"),
        ("cat:0,5 AND b", 1, 4, "one number"),
        ("cat:0.5, AND b", 1, 4, "one number"),
        ("cat :50%", 1, 5, "one number"),
        ("a :1 :2", 1, 3, "one number"),
        ("<c1>:1.2.3", 1, 5, "one number"),
        ("a : AND b", 1, 3, "one number"),
        ("a :" + "9" * 400, 1, 3, "too large"),
        ("a embedding: AND b", 1, 3, "needs a file's name"),
        ("a MASK(2)", 1, 3, "`mask_2`"),
        ("a MASK(left)", 1, 3, "number of a mask"),
        ("a MASK(1) MASK(3)", 1, 11, "only one MASK"),
        ("a STEPS(5, 10)", 1, 3, "from 0 to 1"),
        ("a STEPS(0.5, 0.5)", 1, 3, "later end"),
        ("a STEPS(0, 1 AND b", 1, 3, "STEPS takes"),
    ],
)
def test_mistakes_name_their_place(text, line, column, problem):
    with pytest.raises(UserError, match=f"line {line}, column {column} .*{re.escape(problem)}"):
        read(text)


def test_a_prompt_may_reach_the_limits_but_not_pass_them():
    assert len(read(" AND ".join("a" * TERMS.most))) == TERMS.most
    with pytest.raises(UserError, match="257 terms, and the limit is 256"):
        read(" AND ".join("a" * (TERMS.most + 1)))
    half = CHARACTERS.most // 2
    assert len(read("(" * half + ")" * half)) == 1
    with pytest.raises(UserError, match="negative has 100,001 characters"):
        parse_negative("a" * (CHARACTERS.most + 1))


def test_a_concept_without_a_set_asks_for_the_input():
    with pytest.raises(UserError, match=r"negative at line 1, column 4 .*`concepts` input"):
        parse_negative("no <c1>")


words = st.sampled_from(
    ["cat", "and", "SANDY", "(red:1.2)", "16:9", "é,", "embedding:e1", *(f"<{n}>" for n in NAMES)]
)
written_terms = st.fixed_dictionaries(
    {
        "text": st.lists(words, min_size=1, max_size=4).map(" ".join),
        "operator": st.sampled_from(["AND", "AND_PERP"]),
        "weight": st.none() | st.integers(-300, 300).map(lambda n: n / 100),
        "mask": st.sampled_from([None, 1, 3]),
        "steps": st.sampled_from([None, (0, 0.5), (0.25, 1)]),
        "order": st.permutations(["weight", "mask", "steps"]),
    }
)


@given(st.lists(written_terms, min_size=1, max_size=5), st.sampled_from([" ", "\n", "  \t"]))
def test_whatever_is_written_is_read_back(written, space):
    forms = {"weight": ":{}", "mask": "MASK({})", "steps": "STEPS{}"}
    pieces = []
    for term in written:
        options = [forms[key].format(term[key]) for key in term["order"] if term[key] is not None]
        pieces += [term["operator"], term["text"], *options]
    terms = parse_terms(space.join(pieces[1:]), CONCEPTS, MASKS)
    for index, (term, meant) in enumerate(zip(terms, written, strict=True)):
        assert spelled(term.prompt) == meant["text"].replace("<", "{").replace(">", "}")
        assert term.weight == (1 if meant["weight"] is None else meant["weight"])
        assert term.perpendicular == (index > 0 and meant["operator"] == "AND_PERP")
        assert term.mask is MASKS.get(meant["mask"])
        assert term.steps == (meant["steps"] or (0, 1))


@given(st.text(st.characters(exclude_characters="<:AS")))
def test_text_without_syntax_is_one_term(text):
    assert read(text) == [(text.strip(), 1)]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"()<>:\\ \n-.,1a\0", " AND ", "MASK(", "STEPS(", "c1"])))
def test_any_text_is_read_or_refused_with_a_place_in_it(pieces):
    text = "".join(pieces)
    try:
        assert 1 <= len(read(text)) <= text.count("AND") + 1
    except UserError as error:
        place = re.search(r"line (\d+), column (\d+) \('(.)", str(error))
        assert text.split("\n")[int(place[1]) - 1][int(place[2]) - 1] == place[3]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a <bag>, (<bag>) and <bag>.", "a red bag, (red bag) and red bag."),
        ("two<bag>s <bag><bag>", "two red bag s red bag red bag"),
        ("a <film> photo <film>", "a photo"),
    ],
)
def test_a_trigger_is_spaced_as_if_it_were_typed(typed, meant):
    concepts = Concept("bag", {}, trigger="red bag"), Concept("film", {})
    (term,) = parse_terms(typed, ConceptSet.without_pictures("SD1", *concepts))
    assert term.prompt == [meant]
