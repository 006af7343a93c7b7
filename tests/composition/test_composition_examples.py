"""The composer on a real server. tests/browser runs every example."""

import pytest

from concept_discovery.demo.examples import example
from concept_discovery.demo.server import JobError
from concept_discovery.formats.library import save_concepts


@pytest.fixture(scope="module")
def saved(server, word_concepts):
    return save_concepts(word_concepts("boot"), "composing", [server.data / "models/embeddings"])


def composing(saved, **inputs):
    """The example with these inputs on its composer. None takes one away."""
    graph = example("compose_with_text")
    graph["2"]["inputs"]["name"] = saved.name
    graph["3"]["inputs"] = {
        k: v for k, v in (graph["3"]["inputs"] | inputs).items() if v is not None
    }
    return graph


def test_a_mistake_in_the_prompt_reaches_the_user(server, saved):
    with pytest.raises(JobError, match=r"column 12 .*no concept <c9>. The concepts are <boot>"):
        server.run(composing(saved, prompt="a boat AND <c9>"))


@pytest.mark.parametrize(
    ("inputs", "problem"),
    [
        ({"prompt": "<c1> AND_PREP fog"}, "In the prompt at line 1, column 6 .*operators are"),
        ({"negative": "ugly\n<cl"}, "In the negative at line 2, column 1 .*closing"),
        ({"prompt": "<c1> MASK(2)"}, "No mask is connected as `mask_2`"),
        ({"prompt": "<c1>", "concepts": None}, "needs the `concepts` input"),
        ({"compose_until": 2}, "bigger than max"),
    ],
)
def test_what_is_wrong_for_any_concepts_is_refused_as_it_is_queued(server, saved, inputs, problem):
    with pytest.raises(JobError, match=problem):
        server.queue(composing(saved, **inputs))


def test_wired_inputs_are_checked_only_once_they_are_known(server, saved):
    graph = composing(saved, prompt=["text", 0], negative="<boot>", mask_2=["mask", 0])
    graph["text"] = {"class_type": "PrimitiveString", "inputs": {"value": "a MASK(2) :0,5"}}
    graph["mask"] = {"class_type": "SolidMask", "inputs": {"value": 1, "width": 8, "height": 8}}
    for prompt, problem in ((["text", 0], "one number"), ("a MASK(2) <a AND :0,5>", "no concept")):
        graph["3"]["inputs"]["prompt"] = prompt
        _, details = server.wait(server.queue(graph))["status"]["messages"][-1]
        assert problem in details["exception_message"]
