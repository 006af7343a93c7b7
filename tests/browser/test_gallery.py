"""The gallery, name completion and folder upload, by mouse and keyboard in both node renderers."""

import json
import shutil

import pytest
import torch
from cards import (
    COMPOSER,
    DISCOVER,
    SAVE,
    card,
    copied,
    expect_names,
    in_one_renderer,
    inputs_of,
    prompt_box,
    rename,
    set_widget,
    show,
    status,
)
from graphs import discovery_graph
from jobs import quickly, run
from playwright.sync_api import expect

from concept_discovery.demo.examples import workflow
from concept_discovery.formats.library import load_concepts, save_concepts
from concept_discovery.kernels.concepts.concept import Concept, ConceptSet

MARKUP = "<img src=x onerror=alert(1)>.png"
ADD_SAVE_TO_NODE = """(id) => {
    const save = LiteGraph.createNode("ConceptSave");
    app.graph.add(save);
    app.graph.getNodeById(id).connect(0, save, 0);
}"""
WHOLE_CARDS = """(panel) => {
    const node = app.graph.getNodeById(2);
    const { top } = app.canvas.canvas.getBoundingClientRect();
    const drawn = panel.closest("[data-node-id]")?.getBoundingClientRect().bottom;
    const [, below] = app.canvas.ds.convertOffsetToCanvas([0, node.pos[1] + node.size[1]]);
    const end = drawn ?? top + below;
    const bottom = (element) => element.getBoundingClientRect().bottom;
    const seen = Math.min(end, bottom(panel.firstChild)) + 1;
    return [...panel.firstChild.children].filter((card) => bottom(card) <= seen).length;
}"""


pytestmark = pytest.mark.usefixtures("renderer")


@in_one_renderer
def test_editing_and_renaming_cost_no_training_and_leave_saved_files_alone(comfy, server):
    name = "once"
    embeddings = server.data / "models" / "embeddings"
    swap = quickly(ConceptSave={"name": name}, DiscoverConcepts={"seed": 8})

    def files():
        return {p: p.stat().st_mtime_ns for p in server.data.glob(f"[mo]*/*/{name}*/*.safetensors")}

    show(comfy, "discover_objects", DiscoverConcepts=3)
    expect(status(comfy)).to_contain_text("Run the workflow")
    settings = inputs_of(comfy, "DiscoverConcepts")
    assert DISCOVER not in run(comfy, swap)[1]
    expect(comfy.page.locator(".cd-card")).to_have_count(3)
    saved = files()
    assert len(saved) == 6  # with the copies for download

    assert {DISCOVER, SAVE, COMPOSER} <= run(comfy, swap)[1]
    prompt_box(comfy).fill("<c2> AND a hat")
    assert {DISCOVER, SAVE, COMPOSER} & run(comfy, swap)[1] == {DISCOVER, SAVE}
    rename(comfy, 1, "old boot")
    expect(prompt_box(comfy)).to_have_value("<old boot> AND a hat")
    assert {DISCOVER, SAVE, COMPOSER} & run(comfy, swap)[1] == {DISCOVER}

    assert inputs_of(comfy, "DiscoverConcepts") == settings  # the seed among them
    assert files().items() > saved.items()
    assert load_concepts(embeddings / name).names == ["c1", "c2", "c3"]
    assert load_concepts(embeddings / f"{name}_2").names == ["c1", "old boot", "c3"]
    assert copied(comfy, 1) == f"embedding:{name}_2_old_boot"

    kept = comfy.workflow()
    assert "data:image" not in str(kept)
    comfy.visit()
    comfy.errors.clear()
    comfy.load(kept)
    expect(card(comfy, 1).get_by_label("Name")).to_have_value("old boot")
    expect(card(comfy, 1).locator(".cd-thumbnail img")).to_have_js_property("naturalWidth", 128)
    assert copied(comfy, 1) == f"embedding:{name}_2_old_boot"
    assert {DISCOVER, SAVE, COMPOSER} <= run(comfy, swap)[1]


def test_cards_appear_during_training_and_go_after_a_cancel(comfy, server):
    show(comfy, "discover_objects", DiscoverConcepts=1, ConceptANDComposer="<c1>")
    job = comfy.queue(quickly(DiscoverConcepts={"steps": 10_000}))
    try:
        expect(status(comfy)).to_contain_text("Training")
        expect(comfy.page.locator(".cd-thumbnail img")).to_have_count(1)
        expect(card(comfy, 0).get_by_label("Name")).to_be_disabled()
    finally:
        server.post("/interrupt")
        comfy.wait(job)
    expect(comfy.page.locator(".cd-card")).to_have_count(0)
    widgets = comfy.page.evaluate("app.graph.getNodeById(3).widgets.map((each) => each.name)")
    assert widgets[-1] == "gallery"  # no second preview follows it, and no time left


def test_a_loaded_set_is_renamed_and_composed_without_a_run(comfy, server, saved_set):
    show(comfy, "compose_with_text", ConceptLoad=saved_set, ConceptANDComposer=r"<c1> AND \<c1>")
    shares = comfy.page.locator(".cd-share")
    expect(shares).to_have_count(3)
    stored = load_concepts(server.data / "models" / "embeddings" / saved_set)
    percents = [int(text.removesuffix("%")) for text in shares.all_inner_texts()]
    assert percents == pytest.approx((100 * stored.weights.mean(0)).tolist(), abs=1)

    for refused, reason in {"c2": "Two concepts would be named", "<b>x</b>": "cannot hold"}.items():
        field = rename(comfy, 0, refused)
        expect(status(comfy)).to_contain_text(reason)
        expect(field).to_have_value("c1")
    assert not inputs_of(comfy, "ConceptEdit")

    rename(comfy, 0, "sun, low & 猫")
    rename(comfy, 2, "$& boat")
    card(comfy, 2).get_by_role("button", name="Add").click()
    expect(prompt_box(comfy)).to_have_value(r"<sun, low & 猫> AND \<c1> AND a photo of a <$& boat>")
    (edit,) = inputs_of(comfy, "ConceptEdit")
    first, _, third = (concept.identity for concept in stored.concepts)
    assert edit["rename"] == f"#{first} = sun, low & 猫\n#{third} = $& boat"
    assert copied(comfy, 0) == f"embedding:{saved_set}_c1"
    run(comfy, quickly())

    prompt_box(comfy).fill("")
    prompt_box(comfy).press_sequentially("<")
    options = comfy.page.locator(".cd-completions").get_by_role("option")
    expect(options).to_have_text(["sun, low & 猫", "c2", "$& boat"])
    prompt_box(comfy).press("ArrowDown")
    prompt_box(comfy).press("Enter")
    prompt_box(comfy).press_sequentially(" AND <BO")
    expect(options).to_have_count(1)
    options.click()
    assert inputs_of(comfy, "ConceptANDComposer")[0]["prompt"] == "<c2> AND <$& boat>"


def test_a_rename_reaches_the_other_nodes_that_name_the_concept_and_can_be_undone(comfy, saved_set):
    show(comfy, "inpaint_concept", ConceptLoad=saved_set)
    prompt_box(comfy).fill(prompt_box(comfy).input_value() + " AND \uff1c\uff43\uff11\uff1e")
    prompt_box(comfy).blur()
    rename(comfy, 0, "hat")
    comfy.page.wait_for_function("app.graph.getNodeById(9).widgets[0].value === 'hat'")
    assert "<hat> :-0.3 AND <hat>" in inputs_of(comfy, "ConceptANDComposer")[0]["prompt"]
    comfy.page.evaluate("app.extensionManager.command.execute('Comfy.Undo')")
    expect(card(comfy, 0).get_by_label("Name")).to_have_value("c1")
    assert inputs_of(comfy, "ConceptAttentionMaps")[0]["only"] == "c1"
    assert not inputs_of(comfy, "ConceptEdit")


@in_one_renderer
def test_a_merged_set_is_renamed_in_the_edit_that_merges_it(comfy, server, saved_set):
    other = server.run(discovery_graph(name="to merge", seed=1))["save"]["name"][0]
    folders = (server.data / "models" / "embeddings" / name for name in (saved_set, other))
    hat, monet = (load_concepts(folder).concepts[0].identity for folder in folders)
    example = workflow("compose_two_sets")
    loaders = [node for node in example["nodes"] if node["type"] == "ConceptLoad"]
    for node, name in zip(loaders, (saved_set, other), strict=True):
        node["widgets_values"] = [name]
    comfy.load(example)
    expect(card(comfy, 3).get_by_label("Name")).to_have_value("second")
    rename(comfy, 3, "Monet")
    expect(prompt_box(comfy)).to_have_value(
        "a photo of a <first> AND a painting in the style of <Monet>"
    )
    assert [edit["rename"] for edit in inputs_of(comfy, "ConceptEdit")] == [
        f"c1 = first\nc1_2 = second\n#{monet} = Monet"
    ]
    rename(comfy, 1, "left out")
    expect(status(comfy)).to_contain_text("Add it to `keep`")

    # With a second wire on the first set, its names go in a new node, ahead of the merge.
    comfy.page.evaluate(ADD_SAVE_TO_NODE, 2)
    rename(comfy, 0, "hat")
    comfy.page.wait_for_function("app.graph.getNodeById(9).widgets[0].value === 'hat, c1'")
    renames = [edit["rename"] for edit in inputs_of(comfy, "ConceptEdit")]
    assert renames == [f"hat = first\nc1 = second\n#{monet} = Monet", f"#{hat} = hat"]
    assert inputs_of(comfy, "ConceptANDComposer")[0]["prompt"].endswith("<Monet>")


@pytest.mark.parametrize("count", [6, 40])
def test_no_card_is_cut_off_without_a_word(comfy, server, count):
    many = (Concept(f"c{n}", {"l": torch.full((1, 64), float(n))}) for n in range(count))
    roots = [server.data / "models" / "embeddings"]
    saved = save_concepts(ConceptSet.without_pictures("SD1", *many), "many", roots)
    show(comfy, "compose_with_text", ConceptLoad=saved.name)
    expect(comfy.page.locator(".cd-card")).to_have_count(count)
    settled_box(comfy, comfy.page.locator(".cd-gallery"))
    whole = comfy.page.locator(".cd-gallery").evaluate(WHOLE_CARDS)
    assert whole >= min(count, 15)
    assert ("Scroll for all 40" in comfy.page.locator(".cd-gallery").inner_text()) == (count == 40)


def test_keep_takes_the_name_on_any_card_of_two_sets(comfy, server, saved_set):
    other = server.run(discovery_graph(name="to merge", seed=1))["save"]["name"][0]
    show(comfy, "compose_two_sets", ConceptLoad=saved_set)
    set_widget(comfy, "8", "name", other)
    expect_names(comfy, "first", "c2", "c3", "second", "c2_2", "c3_2")
    set_widget(comfy, "9", "keep", "c9")
    expect(status(comfy)).to_contain_text("no concept <c9>")
    expect_names(comfy, "c1", "c2", "c3", "c1_2", "c2_2", "c3_2")

    set_widget(comfy, "9", "keep", "second, c2_2")
    expect(comfy.page.locator(".cd-left-out")).to_have_count(4)
    rename(comfy, 3, "Monet")
    comfy.page.wait_for_function("app.graph.getNodeById(9).widgets[0].value === 'Monet, c2_2'")
    prompt_box(comfy).fill("<Monet> AND <c2_2>")
    run(comfy, quickly())

    # A set with a second wire has names of its own, which the merge changes.
    comfy.page.evaluate(ADD_SAVE_TO_NODE, 8)
    set_widget(comfy, "9", "keep", "c2_2")
    expect(card(comfy, 4)).to_contain_text("merged as c2_2")


@pytest.fixture
def holiday(server, tmp_path, renderer):
    """A folder on the user's computer: two pictures, and files that must stay there."""
    folder = tmp_path / f"My trip {renderer[:5]}"
    (folder / "día 1").mkdir(parents=True)
    for number, name in enumerate([MARKUP, "día 1/猫.PNG", "._hidden.png", "notes.txt"], 1):
        shutil.copy(server.data / "input" / "garments" / f"0{number}.png", folder / name)
    return folder


def settled_box(comfy, panel):
    """A panel gets its place only as the canvas draws, five times a second."""
    before, box = None, panel.bounding_box()
    while box is None or box != before:
        comfy.page.evaluate("app.canvas.draw(true, true)")
        comfy.page.wait_for_timeout(600)
        before, box = box, panel.bounding_box()
    return box


def drop(comfy, paths, x, y):
    session = comfy.page.context.new_cdp_session(comfy.page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": x, "y": y, "data": data})


def test_a_chosen_or_dropped_folder_arrives_whole_under_a_new_name(comfy, server, holiday):
    show(comfy, "discover_objects", DiscoverConcepts=2)
    panel, name = comfy.page.locator(".cd-upload"), holiday.name.replace(" ", "_")
    settled_box(comfy, panel)
    with comfy.page.expect_file_chooser() as chooser:
        panel.get_by_role("button").click()
    chooser.value.set_files(holiday)
    expect(panel.get_by_role("status")).to_have_text(f"2 pictures in input/{name}")
    box = settled_box(comfy, panel)
    for number, above in {2: -10, 3: 70}.items():  # on the panel, then on the rest of the node
        drop(comfy, [holiday], box["x"] + box["width"] / 2, box["y"] - above)
        expect(panel.get_by_role("status")).to_have_text(f"2 pictures in input/{name}_{number}")
    drop(comfy, [holiday / "notes.txt"], box["x"] + 10, box["y"] + 10)
    expect(panel.get_by_role("status")).to_contain_text("no pictures")

    assert inputs_of(comfy, "ConceptLoadImages")[0]["folder"] == f"{name}_3"
    for folder in (server.data / "input").glob(f"{name}*"):
        arrived = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*.*")}
        assert arrived == {each: (holiday / each).read_bytes() for each in (MARKUP, "día 1/猫.PNG")}

    run(comfy, quickly())
    expect(comfy.page.get_by_alt_text(MARKUP).first).to_be_visible()
    expect(comfy.page.locator("img[src=x]")).to_have_count(0)


def test_find_groups_takes_a_dropped_folder_and_shows_its_pictures(comfy, server, holiday):
    show(comfy, "find_groups")
    panel = comfy.page.locator(".cd-upload")
    expect(panel).to_be_visible()
    box = settled_box(comfy, panel)
    drop(comfy, [holiday], box["x"] + 10, box["y"] + 10)
    expect(panel.get_by_role("status")).to_contain_text("2 pictures in input/")
    outputs, _ = run(comfy, quickly(ConceptGroups={"num_groups": 1}))
    expect(comfy.page.locator(".cdb-tile")).to_have_count(2)
    assert json.loads(outputs["1"]["text"][0])["groups"][0]["pictures"] == [
        MARKUP,
        "día 1/猫.PNG",
    ]
