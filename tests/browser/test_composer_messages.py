"""The composer's warning, and errors that name the line that the user sees."""

import pytest
from jobs import quickly, run
from playwright.sync_api import expect

from concept_discovery.demo.examples import workflow
from concept_discovery.demo.server import JobError

COMPOSER = "3"  # in compose_with_text
TYPE = """([id, text]) => {
    app.graph.getNodeById(id).widgets.find(({ name }) => name === "prompt").value = text;
}"""


def typed(comfy, text):
    comfy.load(workflow("compose_with_text"))
    comfy.page.evaluate(TYPE, [COMPOSER, text])
    return comfy.api_graph()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("// a AND\na boat /* or\na ship\n*/ AND_PREP fog", "line 4, column 4 "),
        ("a {\nboat|\nship\n} // b\n/* c */ AND_PREP fog", "line 5, column 9 "),
    ],
)
def test_lines_and_columns_count_comments_and_choices(comfy, server, text, place):
    with pytest.raises(JobError, match=place):
        server.queue(typed(comfy, text))


def test_comments_and_choices_mean_what_they_do_in_any_text_box(comfy):
    text = "a gr/*e*/ay {boat|\nboat}, // no /* block\nfog /* AND // */ \\{x\\}"
    sent = typed(comfy, text)[COMPOSER]["inputs"]["prompt"]
    assert sent.split() == ["a", "gray", "boat,", "fog", "{x}"]
    (node,) = (node for node in comfy.workflow()["nodes"] if str(node["id"]) == COMPOSER)
    assert node["widgets_values"][0] == text


def test_a_hybrid_is_warned_of_until_the_subjects_are_apart(comfy, saved_set, renderer):
    warning, swap = (
        comfy.page.locator(".cd-warning:visible"),
        quickly(ConceptLoad={"name": saved_set}),
    )
    comfy.load(workflow("compose_with_text"))
    for _ in range(2):  # the second time from the cache, on hosts that keep more than one run
        comfy.page.evaluate(TYPE, [COMPOSER, "<c1> AND <c2>"])
        run(comfy, swap)
        expect(warning).to_contain_text("<c1> and <c2> share a place")
        comfy.page.evaluate(TYPE, [COMPOSER, "<c1> MASK(0 0.5) AND <c2> MASK(0.5 1)"])
        run(comfy, swap)
        expect(warning).to_have_count(0)


def test_a_sampling_at_cfg_1_warns_on_the_composer_that_did_not_run_again(comfy, saved_set):
    comfy.load(workflow("compose_with_text"))
    comfy.page.evaluate(TYPE, [COMPOSER, "<c1> AND fog"])
    for cfg, count in [(4, 0), (1, 1), (2, 0)]:
        inputs = {"ConceptLoad": {"name": saved_set}, "ConceptANDComposer": {"negative": ""}}
        _, cached = run(comfy, quickly(KSampler={"cfg": cfg}, **inputs))
        assert cfg == 4 or COMPOSER in cached
        warning = comfy.page.locator(".cd-warning:visible", has_text="an empty negative")
        expect(warning).to_have_count(count)
