"""A node that is skipped shows nothing, in both node renderers."""

import pytest
from jobs import quickly, run
from playwright.sync_api import expect

from concept_discovery.demo.examples import workflow

SHEET, PICKED = "5", "8"  # in sort_pictures
DRAWN = """(id) => {
    const node = app.graph.getNodeById(id);
    app.canvas.draw(true, true);
    return node.imgs?.length ?? 0;
}"""


@pytest.mark.parametrize("renderer", ["canvas", "nodes 2.0"])
def test_a_label_without_pictures_takes_away_those_of_the_last_label(comfy, saved_set, renderer):
    switch = "(on) => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', on)"
    comfy.page.evaluate(switch, renderer == "nodes 2.0")
    comfy.load(workflow("sort_pictures"))

    def pick(label):
        swap = quickly(
            ConceptLoad={"name": saved_set},
            ConceptPickLabel={"label": label},
        )
        return run(comfy, swap)[0]

    def expect_pictures(node, shown):
        if renderer == "canvas":
            comfy.page.wait_for_function(
                f"!!({DRAWN})({node}) === {str(shown).lower()}", polling=100
            )
        else:
            pictures = comfy.page.locator(f"[data-node-id='{node}'] img")
            (expect(pictures).not_to_have_count if shown else expect(pictures).to_have_count)(0)

    for _ in range(2):  # the second time from the cache, on hosts that keep more than one run
        assert pick("c1")[PICKED]["images"]
        expect_pictures(PICKED, shown=True)
        assert PICKED not in pick("not sure")
        expect_pictures(PICKED, shown=False)
        expect_pictures(SHEET, shown=True)
