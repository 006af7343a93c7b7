"""No wrong name, lost run or missing card, by mouse and keyboard in both node renderers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from cards import (
    COMPOSER,
    DISCOVER,
    SAVE,
    card,
    command,
    copied,
    expect_names,
    expect_saved,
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
from safetensors.torch import save_file

from concept_discovery.demo.examples import workflow
from concept_discovery.formats.library import load_concepts

FOLDER = "2"  # the node, in discover_objects
RELEASED = Path(__file__).parents[1] / "released" / "version_1" / "workflow.json"
OPEN_TAB = """async (path) => {
    const tab = app.extensionManager.workflow.getWorkflowByPath(path);
    await app.loadGraphData(tab.activeState, true, true, tab);
}"""
INTO_A_SUBGRAPH = "void app.graph.convertToSubgraph(new Set([app.graph.getNodeById(3)]))"
OFFERED = """(kind) => app.graph.findNodesByType(kind)[0].widgets[0].options.values"""


@pytest.fixture
def name(request, renderer):
    """For what a test saves."""
    return f"{renderer[:5]}_{request.node.function.__code__.co_firstlineno}"


def saved(server, name):
    return load_concepts(server.data / "models" / "embeddings" / name)


def pictures_on_cards(comfy):
    images = comfy.page.locator(".cd-thumbnail img")
    return images.evaluate_all("(images) => images.map((image) => image.src)")


def tab_in_view(comfy):
    return comfy.page.evaluate("app.extensionManager.workflow.activeWorkflow.path")


def test_each_set_keeps_its_own_names_and_its_own_files(comfy, server, name):
    show(comfy, "discover_objects", DiscoverConcepts=3, ConceptSave=name, ConceptANDComposer="hat")
    expect(comfy.page.locator(".cd-place")).to_have_text("Nothing is saved yet.")
    run(comfy, quickly())
    rename(comfy, 0, "bag")
    card(comfy, 2).get_by_label("Name").fill("shoe")
    job = comfy.queue(quickly(), press=lambda: comfy.page.keyboard.press("Control+Enter"))
    texts = [f"embedding:{name}_2_{each}" for each in ("bag", "c2", "shoe")]
    assert comfy.wait(job)["outputs"][SAVE]["text"] == texts
    expect_saved(comfy, f"models/embeddings/{name}_2")

    set_widget(comfy, FOLDER, "folder", "corners")
    run(comfy, quickly())
    expect_names(comfy, "c1", "c2", "c3")
    set_widget(comfy, DISCOVER, "num_concepts", 2)
    run(comfy, quickly())
    expect_names(comfy, "c1", "c2")
    assert saved(server, f"{name}_4").names == ["c1", "c2"]

    set_widget(comfy, FOLDER, "folder", "pictures")
    set_widget(comfy, DISCOVER, "num_concepts", 3)
    assert run(comfy, quickly())[0][SAVE]["text"] == texts
    expect_names(comfy, "bag", "c2", "shoe")

    for index, new in ((0, "spare"), (2, "bag"), (0, "shoe")):
        rename(comfy, index, new)
    run(comfy, quickly())
    assert copied(comfy, 2) == f"embedding:{name}_5_bag"
    bag = load_concepts(server.data / f"models/embeddings/{name}_5/{name}_5_bag.safetensors")
    assert bag.concepts[0].identity == saved(server, name).concepts[2].identity
    assert saved(server, f"{name}_2").names == ["bag", "c2", "shoe"]

    for folder in server.data.glob(f"[mo]*/*/{name}_5"):
        shutil.rmtree(folder)
    run(comfy, quickly())
    assert saved(server, f"{name}_5").names == ["shoe", "c2", "bag"]


def test_names_on_load_concepts_and_name_concepts_stay_with_their_set(
    comfy, server, saved_set, name
):
    other = server.run(discovery_graph(name=f"{name} other", seed=5))["save"]["name"][0]
    show(comfy, "name_concepts", ConceptLoad=saved_set, ConceptSave=name)
    rename(comfy, 0, "my own")
    run(comfy, quickly())
    expect(card(comfy, 3).get_by_label("Name")).to_have_value("my own")
    rename(comfy, 4, "corrected")
    (first,) = run(comfy, quickly())[0]["5"]["name"]
    assert saved(server, first).names[:2] == ["my own", "corrected"]

    set_widget(comfy, "1", "name", other)
    expect(card(comfy, 0).get_by_label("Name")).to_have_value("c1")
    (second,) = run(comfy, quickly())[0]["5"]["name"]
    assert not {"my own", "corrected"} & set(saved(server, second).names)

    assert first in comfy.page.evaluate(OFFERED, "ConceptLoad")
    set_widget(comfy, "1", "name", first)
    (again,) = run(comfy, quickly(ConceptName={"words": "coat"}))[0]["5"]["name"]
    assert saved(server, again).names == ["my own", "corrected", "coat"]


def test_a_bad_name_is_refused_on_its_node_and_a_finished_run_is_not_repeated(comfy, server, name):
    show(comfy, "discover_objects", DiscoverConcepts=2, ConceptSave="")
    endless = quickly(DiscoverConcepts={"steps": 100_000})
    job = comfy.queue(endless, partly=True)
    assert comfy.wait(job)["status"]["status_str"] == "error"
    failures = comfy.page.locator(".cd-failure").filter(visible=True)
    expect(failures.filter(has_text="Not started, because 'Save Concepts'")).to_be_visible()
    expect(
        failures.get_by_text("The name '' needs at least one letter or digit.", exact=True)
    ).to_be_visible()
    comfy.page.keyboard.press("Escape")

    set_widget(comfy, SAVE, "name", name)
    prompt_box(comfy).fill("<c1> AND <c2>")
    run(comfy, quickly())
    expect(failures).to_have_count(0)
    results = server.data / "user" / "concept_discovery" / "results"
    kept = {path: path.stat().st_ino for path in results.iterdir()}
    server.post("/free", free_memory=True)
    server.run(discovery_graph("corners", name="between", num_concepts=1))
    assert DISCOVER not in run(comfy, quickly())[1]
    assert {path: path.stat().st_ino for path in results.iterdir()}.items() >= kept.items()
    expect_saved(comfy, f"models/embeddings/{name}")


def test_cards_are_there_after_leaving_the_page_and_after_an_undo(comfy, server, name):
    show(comfy, "discover_objects", DiscoverConcepts=2, ConceptSave=name)
    swap = quickly(DiscoverConcepts={"steps": 10, "seed": len(name) + ord(name[0])})
    blocker = server.queue(discovery_graph(steps=100_000, num_concepts=1))
    job = comfy.queue(swap)
    comfy.page.wait_for_function(
        "JSON.stringify({ ...localStorage }).includes(app.graph.extra.conceptDiscovery?.[3])"
    )
    comfy.page.goto("about:blank")
    server.post("/interrupt", prompt_id=blocker)
    server.wait(job)
    comfy.visit()
    comfy.errors.clear()
    expect_names(comfy, "c1", "c2")
    expect_saved(comfy, f"models/embeddings/{name}")

    older = pictures_on_cards(comfy)
    set_widget(comfy, DISCOVER, "num_concepts", 3)
    set_widget(comfy, COMPOSER, "prompt", "<c3>")
    run(comfy, swap)
    expect_names(comfy, "c1", "c2", "c3")
    newer = pictures_on_cards(comfy)
    while inputs_of(comfy, "ConceptANDComposer")[0]["prompt"] == "<c3>":
        command(comfy, "Comfy.Undo")
    expect_names(comfy, "c1", "c2", "c3")
    assert DISCOVER in run(comfy, swap)[1]
    assert pictures_on_cards(comfy) == newer != older


def test_two_workflows_from_one_template_each_get_their_own_cards(comfy, name):
    def opening_another(graph):
        comfy.load(workflow("discover_objects"), f"{name} second")
        return quickly()(graph)

    example = workflow("discover_objects")
    comfy.load(example, f"{name} first")
    first = tab_in_view(comfy)
    set_widget(comfy, DISCOVER, "num_concepts", 3)
    run(comfy, opening_another)
    second = tab_in_view(comfy)
    expect(status(comfy)).to_contain_text("Run the workflow")
    expect(comfy.page.locator(".cd-place")).to_have_text("Nothing is saved yet.")
    set_widget(comfy, DISCOVER, "num_concepts", 2)
    run(comfy, quickly())
    for tab, names in ((first, ["c1", "c2", "c3"]), (second, ["c1", "c2"])):
        comfy.page.evaluate(OPEN_TAB, tab)
        expect_names(comfy, *names)


@in_one_renderer
def test_cards_follow_the_job_that_ran_and_the_workflow_in_its_history(comfy, server, name):
    show(comfy, "discover_objects", DiscoverConcepts=2, ConceptSave=name)
    run(comfy, quickly())
    blocker = server.queue(discovery_graph(steps=100_000, num_concepts=1))
    jobs = []
    for number in (3, 4):
        set_widget(comfy, DISCOVER, "num_concepts", number)
        jobs.append(comfy.queue(quickly()))
    server.post("/queue", delete=jobs[1:])
    server.post("/interrupt", prompt_id=blocker)
    carried = comfy.wait(jobs[0])["prompt"][3]["extra_pnginfo"]["workflow"]
    expect_names(comfy, "c1", "c2", "c3")
    comfy.load(carried, "from a picture")
    expect_names(comfy, "c1", "c2", "c3")
    expect_saved(comfy, f"models/embeddings/{name}_2")

    rename(comfy, 2, "hat")
    comfy.page.wait_for_function("app.graph.getNodeById(6).widgets[1].value.endsWith('hat')")
    comfy.page.evaluate("void app.graph.getNodeById(3).connect(0, app.graph.getNodeById(4), 0)")
    assert run(comfy, quickly())[0][SAVE]["text"][2].endswith("_hat")


@in_one_renderer
def test_a_card_in_a_subgraph_names_what_is_saved_outside_it(comfy, name):
    show(comfy, "discover_objects", DiscoverConcepts=3, ConceptSave=name)
    comfy.page.evaluate(INTO_A_SUBGRAPH)
    run(comfy, quickly())
    comfy.page.evaluate("app.canvas.setGraph([...app.graph.subgraphs.values()][0])")
    rename(comfy, 2, "hat")
    assert run(comfy, quickly())[0][SAVE]["text"][2] == f"embedding:{name}_2_hat"
    expect_names(comfy, "c1", "c2", "hat")
    # The pinned host complains by itself when a subgraph is entered.
    comfy.errors[:] = [
        error for error in comfy.errors if "graph that was never set up" not in error
    ]


def test_saved_latents_show_their_place_and_are_offered_at_once(comfy, name):
    show(comfy, "kmm_generate", KMMSaveLatents=name)
    add_loader = "void app.graph.add(LiteGraph.createNode('KMMLoadLatents'))"
    comfy.page.evaluate(add_loader)
    run(comfy, quickly())
    expect_saved(comfy, f"output/gan_latents/{name}.safetensors")
    assert f"{name}.safetensors" in comfy.page.evaluate(OFFERED, "KMMLoadLatents")
    show(comfy, "kmm_generate")
    comfy.page.evaluate(add_loader)
    assert f"{name}.safetensors" in comfy.page.evaluate(OFFERED, "KMMLoadLatents")


@in_one_renderer
def test_a_workflow_of_the_first_release_runs_with_its_rename(comfy, renderer):
    comfy.load(json.loads(RELEASED.read_bytes()))
    stored = json.loads(RELEASED.with_name("workflow_api.json").read_bytes())
    for node, now in comfy.api_graph().items():
        assert now["inputs"] | stored[node]["inputs"] == now["inputs"]
    assert run(comfy, quickly())[0][SAVE]["text"][0].endswith("_boot")
    expect_names(comfy, "boot", "c2")


@in_one_renderer
def test_a_loras_card_has_its_trigger_and_load_lora_offers_it_once_saved(comfy, server, renderer):
    (path := server.data / "models/loras/bought.safetensors").parent.mkdir(exist_ok=True)
    factors = {f"lora_unet_conv_in.lora_{part}.weight": torch.ones(2, 2) for part in ("down", "up")}
    save_file(factors, path, {"modelspec.trigger_phrase": "sks fox"})
    comfy.load({"nodes": [], "links": [], "version": 0.4})
    comfy.page.evaluate(
        """() => {
            const kinds = ["ConceptLoad", "ConceptSave", "LoraLoader"];
            const [load, save, stock] = kinds.map((kind) => LiteGraph.createNode(kind));
            for (const [n, node] of [load, save, stock].entries()) {
                node.pos = [100 + 420 * n, 150];
                app.graph.add(node);
            }
            load.connect(0, save, 0);
        }"""
    )
    set_widget(comfy, "1", "name", "lora:bought.safetensors")
    expect_names(comfy, "bought")
    assert copied(comfy, 0) == "sks fox"
    set_widget(comfy, "1", "trigger", "a fox")
    set_widget(comfy, "2", "name", "mine")
    run(comfy, quickly())
    expect_saved(comfy, "models/embeddings/mine")
    assert str(Path("mine/mine_bought.safetensors")) in comfy.page.evaluate(OFFERED, "LoraLoader")
    card(comfy, 0).get_by_role("button", name="Copy").click()
    expect(status(comfy)).to_have_text("Copied a fox. It needs the LoRA mine_bought.")
