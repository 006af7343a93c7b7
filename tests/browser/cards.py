"""Working the gallery by mouse and keyboard."""

import pytest
from playwright.sync_api import expect

from concept_discovery.demo.examples import workflow

DISCOVER, SAVE, COMPOSER = "3", "4", "7"  # in discover_objects

in_one_renderer = pytest.mark.parametrize("renderer", ["canvas"], indirect=True)


def show(comfy, name, **values):
    """Open an example, with the first widget of each node type in `values` set to its value."""
    example = workflow(name)
    for node in example["nodes"]:
        if node["type"] in values:
            node["widgets_values"][0] = values[node["type"]]
    comfy.load(example)


def card(comfy, index):
    return comfy.page.locator(".cd-card").nth(index)


def rename(comfy, index, name):
    field = card(comfy, index).get_by_label("Name")
    field.fill(name)
    field.press("Enter")
    return field


def status(comfy):
    return comfy.page.locator(".cd-gallery").get_by_role("status").first


def prompt_box(comfy):
    on_canvas = comfy.page.get_by_placeholder("a photo of <c1>")
    as_html = comfy.page.locator("[data-node-id]", has_text="AND Composer").locator("textarea")
    return on_canvas.or_(as_html).filter(visible=True).first


def inputs_of(comfy, kind):
    return [n["inputs"] for n in comfy.api_graph().values() if n["class_type"] == kind]


def copied(comfy, index):
    card(comfy, index).get_by_role("button", name="Copy").click()
    expect(status(comfy)).to_contain_text("Copied")
    return comfy.page.evaluate("navigator.clipboard.readText()")


def command(comfy, name):
    comfy.page.evaluate("(name) => app.extensionManager.command.execute(name)", name)


def set_widget(comfy, node, name, value):
    """As an edit by hand, which is a step for undo."""
    change = """([id, name, value]) => {
        app.canvas.emitBeforeChange();
        const widget = app.graph.getNodeById(id).widgets.find((each) => each.name === name);
        widget.value = value;
        widget.callback?.(value);
        app.canvas.emitAfterChange();
    }"""
    comfy.page.evaluate(change, [node, name, value])


def expect_names(comfy, *names):
    expect(comfy.page.locator(".cd-name")).to_have_count(len(names))
    for index, name in enumerate(names):
        expect(card(comfy, index).get_by_label("Name")).to_have_value(name)


def expect_saved(comfy, place):
    expect(comfy.page.locator(".cd-place")).to_have_text(f"Saved in {place}")
