"""The summaries on the nodes."""

import pytest
from graphs import node
from playwright.sync_api import expect

from concept_discovery.demo.examples import DEMO_CLIP
from concept_discovery.demo.training.gan import WEIGHTS

MARKUP = "<img src=x> bag"
PLACE = """(ids) => {
    let left = 40;
    for (const node of app.graph.nodes) {
        const shown = ids.includes(String(node.id));
        node.pos = shown ? [left, 150] : [0, -3000];
        if (shown) left += node.size[0] + 20;
    }
    app.canvas.ds.scale = 1;
    app.canvas.ds.offset = [40, 0];
}"""
A_CARD_IS_NAMED = (
    "(name) => [...document.querySelectorAll('.cd-name')].some((n) => n.value == name)"
)
FITS = (
    "(panel) => panel.scrollHeight <= panel.clientHeight && panel.scrollWidth <= panel.clientWidth"
)


@pytest.fixture
def graph(saved_set):
    pictures = {"images": ["1", 0]}
    return {
        "1": node("ConceptLoadImages", folder="garments", max_size=64),
        "2": node("ConceptFeatures", extractor=DEMO_CLIP),
        "3": node("ConceptEvaluate", **pictures, features=["2", 0], class_names=f"boot, {MARKUP}"),
        "4": node("ConceptLoad", name=saved_set),
        "5": node("ConceptName", concepts=["4", 0], features=["2", 0], words="bag, boot, dress"),
        "6": node("KMMLoadGAN", gan_name=WEIGHTS.name),
        "7": node("KMMLatentMatch", **pictures, gan=["6", 0], features=["2", 0], steps=2, pool=8),
        "8": node("PreviewAny", source=["5", 1]),
        "9": node("PreviewAny", source=["7", 2]),
    }


def test_summaries_fit_their_nodes_hold_no_markup_and_come_back_with_the_workflow(
    comfy, renderer, graph
):
    comfy.page.evaluate("async (graph) => void (await app.loadApiJson(graph, 'summaries'))", graph)
    comfy.page.evaluate(PLACE, ["3", "5", "7"])
    comfy.load(comfy.workflow())
    panels = comfy.page.locator(".cd-summary")
    expect(panels).to_have_text(["Run the workflow to see a summary here."] * 4)  # and Load GAN
    comfy.wait(comfy.queue(lambda job: job))
    for _ in ("after the run", "opened again"):
        for words in ("Paper's KL", MARKUP, "Nearest: ", "MMD²"):
            panel = panels.filter(has_text=words)
            expect(panel).to_be_visible()
            assert panel.evaluate(FITS), words
        expect(panels.locator("img")).to_have_count(0)
        comfy.page.wait_for_function(A_CARD_IS_NAMED, arg="boot")
        comfy.load(comfy.workflow(), "again")
