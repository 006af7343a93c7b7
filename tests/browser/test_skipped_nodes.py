"""A node that is skipped shows nothing, in both node renderers."""

import math
import time

import pytest
from jobs import quickly, run
from playwright.sync_api import expect

from concept_discovery.demo.examples import workflow
from concept_discovery.demo.run import stock_sampling

SHEET, PICKED = "5", "8"  # in sort_pictures
DRAWS = """([id, expected]) => {
    app.canvas.draw(true, true);
    return !!app.graph.getNodeById(id).imgs?.length === expected;
}"""
KEEP_TAB = "void (window.kept = app.extensionManager.workflow.activeWorkflow)"
RETURN_TO_TAB = "async () => void (await app.loadGraphData(kept.activeState, true, true, kept))"


@pytest.fixture(params=["canvas", "nodes 2.0"])
def expect_pictures(comfy, request):
    switch = "(on) => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', on)"
    comfy.page.evaluate(switch, request.param == "nodes 2.0")
    comfy.load(workflow("sort_pictures"))

    def expect_pictures(key, shown):
        pictures = expect(comfy.page.locator(f"[data-node-id='{key}'] img"))
        if request.param == "canvas":
            comfy.page.wait_for_function(DRAWS, arg=[key, shown], polling=100)
        elif shown:
            pictures.not_to_have_count(0)
        else:
            pictures.to_have_count(0)

    return expect_pictures


def picking(saved_set, label):
    return quickly(ConceptLoad={"name": saved_set}, ConceptPickLabel={"label": label})


def interrupt(server, job):
    """A request before the job starts is lost, and one as it ends stops the next job too."""
    asked = -math.inf
    while not server.get(f"/history/{job}").json():
        if time.monotonic() > asked + 10:
            server.post("/interrupt", prompt_id=job)
            asked = time.monotonic()
        time.sleep(0.05)


def test_a_label_without_pictures_takes_away_the_last_labels(comfy, saved_set, expect_pictures):
    for _ in range(2):  # the second time from the cache, on hosts that keep more than one run
        run(comfy, picking(saved_set, "c1"))
        expect_pictures(PICKED, shown=True)
        outputs, _ = run(comfy, picking(saved_set, "not sure"))
        assert PICKED not in outputs
        expect_pictures(PICKED, shown=False)
        expect_pictures(SHEET, shown=True)


@pytest.mark.parametrize("expect_pictures", ["canvas"], indirect=True)
def test_they_are_gone_also_if_the_job_ended_behind_another_tab(comfy, saved_set, expect_pictures):
    run(comfy, picking(saved_set, "c1"))
    expect_pictures(PICKED, shown=True)
    slow = stock_sampling("any:thing")
    slow["sampler"]["inputs"]["steps"] = 10_000
    in_the_way = comfy.server.queue(slow)
    job = comfy.queue(picking(saved_set, "not sure"))
    comfy.page.evaluate(KEEP_TAB)
    comfy.page.evaluate("app.extensionManager.command.execute('Comfy.NewBlankWorkflow')")
    interrupt(comfy.server, in_the_way)
    assert comfy.wait(job)["status"]["status_str"] == "success"
    comfy.page.evaluate(RETURN_TO_TAB)
    expect_pictures(SHEET, shown=True)
    assert not comfy.page.evaluate("(id) => app.nodeOutputs[id]?.images?.length", PICKED)
    expect_pictures(PICKED, shown=False)
