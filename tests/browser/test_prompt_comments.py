"""A message names the line that the user sees, though the page sends no comments."""

import pytest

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
