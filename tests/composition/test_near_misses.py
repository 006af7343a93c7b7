"""A near miss of the composer's syntax is read as it was meant or refused, and prose stays text."""

# ruff: noqa: RUF001

import re
import unicodedata
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_reading import CONCEPTS, MASKS, read, set_of, spelled

from concept_discovery.kernels.concepts.composition.parser import (
    check_prompts,
    check_syntax,
    parse_negative,
    parse_terms,
)
from concept_discovery.kernels.concepts.composition.regions import Box
from concept_discovery.kernels.errors import UserError

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}


def region(term):
    return term.mask if isinstance(term.mask, Box) else id(term.mask)


def meaning(text, concepts=CONCEPTS):
    return [
        (spelled(term.prompt, concepts), term.weight, term.perpendicular, region(term), term.steps)
        for term in parse_terms(text, concepts, MASKS)
    ]


def lines(block):
    return [line.strip().replace("⏎", "\n") for line in block.strip().splitlines()]


SAME = """
    fog :–0.5 | fog :−0.5 | fog :—0.5 | fog :- 0.5 | fog :(-0.5) | fog: ( - .5 ) | fog :-0.5
    fog：－０．５ | fog ：ー0。5 | fog :-٠٫٥ | fog :\u200b-0.5\ufeff | fog：（-0.5） | fog :-0.5
    fog：０.５ | fog\u00a0:\u00a00.5 | fog﹕0.5 | fog :+ 0.5 | fog :0.5
    （red：1.2） | (red：1.2) | (red:１．２） | (red:1.2)
    (red:–0.5) | (red:- 0.5) | (red:-0.5)
    a ＡＮＤ b | a\u3000AND\u3000b | a 𝐀𝐍𝐃 b | a AND b
    猫AND狗 | 猫ＡＮＤ狗 | 猫 AND 狗
    ねこ：0.5ANDいぬ | ねこ :0.5 AND いぬ
    แมวสีANDหมา | แมวสี AND หมา
    a AND PERP b | a AND-PERP b | a ANDPERP b | a AND_perp b | a and_perp b | a AND_PERP b
    a MASK (1) | a mask(1) | a Mask (1) | a ＭＡＳＫ（１） | a MASK(1)
    a mask (0 .5) | a MASK（０　０．５，０　１） | a MASK( 0 0.5 ,0 1. ) | a MASK(0 0.5, 0 1)
    a area(0 .5) | a AREA (0 0.5, 0 1) | a AREA(0 0.5)
    猫MASK(1) | 猫 MASK(1)
    a STEPS (0, 0.5) | a steps(0,.5) | a STEPS（0，0.5） | a STEPS(0、0。5) | a STEPS(0, 0.5)
    ＜c1＞ | <c1＞ | ＜ｃ１＞ | <<c1>> | ＜ c1 ＞ | <c1>
"""


@pytest.mark.parametrize("line", lines(SAME))
def test_other_spellings_are_read_as_they_were_meant(line):
    *others, plain = line.split(" | ")
    assert {other: meaning(other) for other in others} == dict.fromkeys(others, meaning(plain))


# The message's words, then prompts with ^ before the place that it has to name.
REFUSED = """
    one number | fog ^:-0.5, masterpiece | fog^:0.5 masterpiece | fog ^:2 and rain | fog^:2, rain
    one number | fog^: 0.5, rain | fog^: -0.5 rain | fog ^: 0.5 rain | <c1>^: 0.5 rain | a ^:0, b
    one number | 雾^：-0.5，杰作 | 雾^：０．５，杰作 | fog ^:0.5⏎rain | ^:0.5 fog | fog ^:-3, rain
    one number | fog^: 0,5 | fog ^:0.5. | fog ^:0.5x | fog ^:1/2 | fog ^:½ | fog ^:1e-1 | fog ^:0 .5
    one number | fog ^:O.5 | fog ^:--0.5 | fog ^:[0.5] | fog ^:(-0.5 | fog ^:-(0.5) | fog ^:-
    one number | fog ^:0·5 | fog ^:"0.5" | fog ^:=0.5 | fog ^:0.5:0.7 | fog ^:0.5) | fog ^:-O.5
    one number | (red^:1,2) | (red^:1.2, blue:1.1) | (red^:120%) | (red^:1.2.) | red^:1.2)
    follows a colon | fog ^;0.5 | fog^;-1 | fog ^=0.5 | fog ^* 0.5 | fog ^x0.5 | <c1> ^1.5
    follows a colon | a AND fog ^-0.5 | fog ^0.7 AND a | a AND fog ^(0.7) | a AND ^0.5: fog
    For a weight, write :5 | rating^: 5 | 评分^：5
    For a weight, write :4.5 | rating^: 4.5
    needs a space | cyberpunk 2077^:0.7 | r2d2^:1.2 AND a
    decimal point | fog ^:05
    lacks its ')' | ^(red:1.2 | a AND ^(<c1>:1.2
    operators are | a ^AND_PREP b | a ^AND PREP b | a ^AND_SALT b | a ^AND_TOPK b | a ^AND perp b
    operators are | a ^AND_PER b | a ^and_prep b | a ^AND_PERPP b
    operators are | a ^AND_ b | a ^AND_cat | a ^ADN b
    operators are | cat^AND dog | cat ^ANDdog | a ^AND1girl | a ^PERP b | a ADN_^PERP b | a ^ANDD b
    operators are | 猫^AND_PREP狗 | a ^ＡＮＤ＿ＳＡＬＴ b | a ^AND_ALIGN_4_8 b
    a weight such as | a ^AND NOT b | a ^AND_NOT b
    parentheses | （a ^AND b）
    STEPS takes | a ^STEP(0,0.5) | a ^SETPS(0, 0.5) | a ^step (0, 0.5) | a ^TIMESTEPS(0, 1)
    STEPS takes | a ^STEPS[0, 0.5] | a ^STEPS 0-0.5 | a ^STEPS (0.5) | a ^STEPS:0,0.5
    MASK takes | a ^MASKS(1) | a ^MAKS(1) | a ^MASK1 | a ^MASK 1
    MASK takes | a ^mask_1 | a ^MASK[1] | a ^MASK:1
    MASK takes | a (^MASK 1) | a ^MASK (1 | a ^mask(mask_1) | a ^MASK (1, 3)
    MASK takes | a ^MASK(0, 0.5) | a ^MASK(0, 0.5, 0, 1) | a ^MASK(0 0.5 0 1) | a ^MASK(0 0,5)
    MASK takes | a ^MASK(0 50%) | a ^MASK(0 0.5, 0 1, 0.8) | a ^MASK(0.5) | a ^MASK(0-0.5, 0-1)
    MASK takes | a ^MASK 0 0.5 | a ^MASK[0.5 1, 0 1] | a ^REGION(0 0.5, 0 1) | a ^masks (0.5 1)
    AREA takes | a ^AREA(1) | a ^AERA(0 0.5) | a ^AREA 0 0.5 | a ^AREA(0, 0, 0.5, 1) | a ^REA(0 1)
    not pixels | a ^AREA(0 64) | a ^MASK(0 256, 0 512) | a ^MASK(-0.1 0.5) | a ^MASK(0 1, 0.5 1.01)
    is empty | a ^MASK(0.5 0.5) | a ^MASK(0.5 0, 0.5 1) | a ^MASK(0 1, 1 0.5)
    only one MASK | a MASK(1) ^MASK(0 0.5) | a MASK(1) ^AREA(0 0.5)
    closing '>' | a ^<cl | a ^<cl AND <c2> | a^<c1 | 一张^＜麦田 | ^<c1< | ^<boot, red | ^<कि
    opening '<' | a ^c1> | a ^cl> AND b | ^c1>red | 一张^c1＞ | >^c1> | a ^बिल्ली>
    no concept | ^<cl> | ^<C1> | ^＜c9＞ | ^< c9 > | ^<c9 > | ^< salt AND peper> | ^<🐱>
    between < and > | ^《c1》 | ^〈麦田〉 | ^«c2» | ^&lt;c1&gt;
    written <c1> | a photo of ^c1 | ^c1 AND b | ^c1 :0.5 | [^c1] | (^c1:1.2) | a, < ^c1 | >^c1<
    file's name | a,^embedding:, b | (^embedding:)
"""


@pytest.mark.parametrize(
    ("problem", "marked"),
    [(line.split(" | ")[0], each) for line in lines(REFUSED) for each in line.split(" | ")[1:]],
)
def test_a_near_miss_is_refused_at_its_place(problem, marked):
    place = f"line 2, column {marked.index('^') + 1} "
    with pytest.raises(UserError, match=f"{place}.*{re.escape(problem)}"):
        read("\n" + marked.replace("^", ""))


PROSE = r"""
    age: 25 | year: 1990, oil | price: 19.99 | temperature: -20 | âge : 25 ans | step: (1)
    height: 1.8 m | rating: 4.5 stars | f-stop: 2.8, bokeh | cats: 2, dogs: 3 and a fox | a: 1,2,3
    style:3d render | lens:50mm, ISO:100, grain | ratio:16:9 | ar:2:3, wide
    2.39:1 | 1:1.5 | John 3:16
    a sign: "2 for 1" | says: (1) mix | tags:⏎- 1girl | opacity: 50% | date: 2020-01-01 | f/1.8
    Steps: 20, Sampler: Euler | exposure -0.5 | stable diffusion 1.5 | E=0.5 | http://a.b:80/c
    年龄：25岁 | 年龄：25 | 比例：１６：９ | 数量：2。
    猫（可爱），《红楼梦》 | （数量：2） | コーヒー
    1girl, :3, smile | 1girl, :3 | :3 | cat :3 face | >:3 | a >:3 | wow :0 face
    a, :0, b | ;3 | =3 | x3 | :3c
    :) :( :D :-) :-( :P :O :o :/ :* :'( :^) ;) =) >:( D: :< :> | :( 2 cats | :) 0.5 litres
    <3 | I <3 you :> | </3 | >_< | >.<cute | >w< | <_< >_>
    <(^_^)> | <o/ | o_o> | (>ω<) | ¯\_(ツ)_/¯
    x<y | size <5 | a <- b -> c | cats>dogs | c1 > c2 | a <= b | </b> | ---> | «bonjour»
    ÅLAND | BRAND NEW | STANDARD | ANDROID | AND1 shoes | black_AND_white | And then | DO NOT ENTER
    PERPETUAL | pepper_and_salt | rock and prep school | COFFEE BREAK | R&D && more
    step (1) | STEP (1) | task (2) | steps (3) | a mask (red) | footsteps (2) | RGB(255, 0, 0)
    STEPS 1, 2, 3 | a mask 1 metre wide | citroen c1 | c2 explosive
    AREA 51 | area (51) | an area (2.5) | arena (1) | C1 | a c9 | Word embeddings: art
"""


@pytest.mark.parametrize("text", [each for line in lines(PROSE) for each in line.split(" | ")])
def test_prose_and_emoticons_stay_text(text):
    assert read(text) == [(text, 1)]
    assert read(f"{text} :0.5 AND {text} :-1") == [(text, 0.5), (text, -1)]
    assert parse_negative(text, CONCEPTS) == [text]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("sad :( AND happy :)", [("sad :(", 1), ("happy :)", 1)]),
        ("CHILE AND PERU AND prep school", [("CHILE", 1), ("PERU", 1), ("prep school", 1)]),
        ("cat :3 AND 10 m²:2", [("cat", 3), ("10 m²", 2)]),
        (r"rating\: 5 AND a\:0.5, b", [("rating: 5", 1), ("a:0.5, b", 1)]),
        (
            r"\<cl AND c1\> AND \＜c1＞ AND \«c1»",
            [(x, 1) for x in ("<cl", "c1>", "＜c1＞", "«c1»")],
        ),
        ("a AND fog -0.5 :1", [("a", 1), ("fog -0.5", 1)]),
    ],
)
def test_the_ways_to_keep_text_work(text, terms):
    assert read(text) == terms


@pytest.mark.parametrize("text", ["a MASK(1)", "a AND_PERP b", "(bad:1.4, ugly:1.2)", "<cl", "c1>"])
def test_the_negative_refuses_what_it_would_draw_as_text(text):
    with pytest.raises(UserError, match="In the negative at line 1"):
        parse_negative(text, CONCEPTS)


def test_names_that_differ_only_in_form_stay_apart():
    concepts = set_of("ｃ１", "c1", "a＞b", "a", unicodedata.normalize("NFD", "café"), "क", "कि")
    text = "<ｃ１><c1><a＞b>＜a＞<café><क><कि>"
    assert read(text, concepts) == [("".join(f"{{{name}}}" for name in concepts.names), 1)]


def test_names_can_be_checked_before_the_masks_exist():
    check_prompts("<c1> MASK(4)", "<c2>", CONCEPTS)
    with pytest.raises(UserError, match=r"In the negative .*no concept <c9>"):
        check_prompts("<c1>", "<c9>", CONCEPTS)


PIECES = [
    *"()<>:：＜＞\\ \n-–.,;031a猫",
    " AND ",
    "_PERP",
    "MASK",
    "STEP",
    "c1",
    "embedding:",
    "0.5",
]
scraps = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
names = (scraps | st.text()).map(lambda name: re.sub("[<>=]", "", name).strip()).filter(bool)
weights = st.integers(-200, 200).filter(lambda n: n % 100).map(lambda n: n / 100)


@settings(max_examples=150)
@given(st.lists(names, min_size=1, max_size=3, unique=True), weights)
def test_any_name_is_read_as_its_concept_and_passes_the_queue(chosen, weight):
    text = " AND ".join(f"the <{name}> :{weight}" for name in chosen)
    assert read(text, set_of(*chosen)) == [(f"the {{{name}}}", weight) for name in chosen]
    check_syntax(text, text, True, [])


@settings(max_examples=300)
@given(scraps, names, scraps)
def test_the_queue_refuses_nothing_that_would_run(before, name, after):
    text = f"{before}<{name}>{after}"
    for concepts in (set_of(name), set_of("other")):
        with suppress(UserError):
            parse_terms(text, concepts, MASKS)
            break
    else:
        return
    check_syntax(text, "", True, MASKS)


@given(weights, st.data())
def test_any_mix_of_full_width_signs_means_the_same(weight, data):
    syntax = ["<c1>", f" :{weight} MASK(1) AND_PERP ", " STEPS(0.25, 1) AND ", f" :{-weight}"]
    mixed = [
        "".join(data.draw(st.sampled_from([each, each.translate(FULL_WIDTH)])) for each in piece)
        for piece in syntax
    ]
    shape = "ｘ{}{}猫{}(ｙ:1.2){}"
    assert meaning(shape.format(*mixed)) == meaning(shape.format(*syntax))


@settings(max_examples=300)
@given(
    weights,
    st.sampled_from([" :", ":", "：", " : ", " ：", ": "]),
    st.sampled_from(["-", "–", "−", "- ", "－"]),
    st.sampled_from([".", ",", "．"]),
    st.sampled_from(["{}", "({})", "[{}]", "{})"]),
    st.sampled_from(["", ",", ", masterpiece", "，杰作", "\nrain", ".", " and rain", " MASK(1)"]),
)
def test_a_weight_in_any_spelling_is_read_or_refused(weight, colon, minus, point, wrapping, rest):
    number = wrapping.format(str(weight).replace("-", minus).replace(".", point))
    with suppress(UserError):
        assert read(f"a boat AND fog{colon}{number}{rest}")[1] == ("fog", weight)


@pytest.mark.parametrize("word", ["AND_PERP", "MASK(1)", "STEPS(0,0.5)", "<c1>"])
def test_no_slip_of_one_key_turns_syntax_into_text(word):
    """A key is left out, doubled or swapped with the next."""
    slips = {
        slip
        for n in range(len(word))
        for slip in (
            word[:n] + word[n + 1 :],
            word[: n + 1] + word[n:],
            word[:n] + word[n : n + 2][::-1] + word[n + 2 :],
        )
    }
    misread = []
    for slip in sorted(slips):
        with suppress(UserError):
            if read(f"a {slip} b") != read(f"a {word} b"):
                misread.append(slip)
    assert misread == []
