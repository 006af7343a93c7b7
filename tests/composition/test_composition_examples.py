"""The composer and the maps on a real server. tests/browser runs every example."""

import io

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from concept_discovery.demo.examples import example
from concept_discovery.demo.scenes import side_by_side
from concept_discovery.demo.server import JobError
from concept_discovery.formats.library import save_concepts
from concept_discovery.kernels.concepts.editing import edit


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


@pytest.fixture(scope="module")
def three(server, word_concepts):
    concepts = edit(word_concepts("sneaker", "bag", "pullover"), rename="sneaker = c1, bag = c2")
    return save_concepts(concepts, "inpainting", [server.data / "models/embeddings"])


def inpainting(saved, **inputs):
    graph = example("inpaint_concept")
    graph["2"]["inputs"]["name"] = saved.name
    graph["5"]["inputs"]["steps"] = 4
    graph["9"]["inputs"] |= inputs
    return graph


@pytest.mark.usefixtures("unseen_set")
def test_inpainting_changes_the_concept_and_no_pixel_of_its_neighbour(server, three):
    (picture,), (truth,) = side_by_side(["sneaker", "pullover"], count=1, seed=22)
    before = to_pil_image(picture[:, :, :125])  # the host's VAE takes multiples of 8
    before.save(server.data / "input" / "two.png")
    graph = inpainting(three)
    graph["8"]["inputs"]["image"] = "two.png"
    (entry,) = server.run(graph)["7"]["images"]
    after = Image.open(io.BytesIO(server.download(entry)))
    changed = (np.array(after) != np.array(before)).any(2)
    sneaker, pullover = truth[:, :, :125].numpy()
    assert changed[sneaker].mean() > 0.9
    assert not changed[pullover].any()


@pytest.mark.parametrize(("only", "cause"), [(" ", "is empty"), ("c1, c2", "names 2 concepts")])
def test_inpainting_asks_for_one_concept(server, three, only, cause):
    with pytest.raises(JobError, match=f"`only` {cause}.* one to replace there: <c1>, <c2>"):
        server.run(inpainting(three, only=only))
