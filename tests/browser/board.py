"""Working the board by mouse and keyboard."""

from graphs import node
from playwright.sync_api import expect

SHOWN = """() => Object.fromEntries([...document.querySelectorAll(".cdb-tiles")].map((tiles) =>
    [tiles.ariaLabel, [...tiles.children].map((tile) => tile.ariaLabel).sort()]))"""
LAY_OUT = """async (graph) => {
    await app.loadApiJson(graph, "board");
    app.graph.nodes.forEach((node, place) => node.pos = [1200 + 500 * place, 100]);
    const found = app.graph.getNodeById(1);
    found.pos = [300, 110];
    found.setSize([880, 840]);
    const extra = { ds: { scale: 1, offset: [0, 0] } };
    await app.loadGraphData({ ...app.graph.serialize(), extra });
}"""
OUT = "Left out"


def finding(folder, extractor="pixels", **inputs):
    inputs = {"folder": folder, "num_groups": 4, "features": ["2", 0]} | inputs
    return {"1": node("ConceptGroups", **inputs), "2": node("ConceptFeatures", extractor=extractor)}


def open_board(comfy, graph):
    """Runs Find Groups alone. Returns what its board shows."""
    comfy.page.evaluate(LAY_OUT, graph)
    comfy.wait(comfy.queue(lambda job: {key: job[key] for key in "12"}))
    expect(comfy.page.locator(".cdb-tile").first).to_be_visible()
    return shown(comfy)


def shown(comfy):
    """The names of each group's pictures."""
    return comfy.page.evaluate(SHOWN)


def tile(comfy, name):
    return comfy.page.get_by_role("option", name=name, exact=True)


def section(comfy, name):
    own = comfy.page.get_by_role("group", name=name, exact=True, include_hidden=True)
    return comfy.page.locator(".cdb-section", has=own)


def at_the_side(comfy, name):
    return comfy.page.locator(".cdb-side").get_by_role("button", name=name, exact=True)


def drag(comfy, source, target):
    source.hover()
    comfy.page.mouse.down()
    box = target.bounding_box()
    comfy.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=2)
    comfy.page.mouse.up()


def expect_news(comfy, news):
    expect(comfy.page.locator(".cdb-board .cd-status")).to_contain_text(news)


def press(comfy, *keys):
    for key in keys:
        comfy.page.keyboard.press(key)
