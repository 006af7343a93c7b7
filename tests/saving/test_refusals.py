"""What would fail after a training is refused before it, and a finished one is not repeated."""

import pytest
from graphs import discovery_graph, node

from concept_discovery.demo.server import JobError
from concept_discovery.formats.library import load_concepts

ENDLESS = 100_000


def renaming(text, **settings):
    graph = discovery_graph(**settings)
    graph["names"] = node("ConceptEdit", concepts=["discover", 0], keep="", rename=text)
    graph["save"]["inputs"]["concepts"] = ["names", 0]
    return graph


def composing(graph, prompt):
    clip, concepts = ["checkpoint", 1], ["names", 0]
    composer = node("ConceptANDComposer", clip=clip, concepts=concepts, prompt=prompt, negative="")
    return graph | {"composer": composer, "use": node("PreviewAny", source=["composer", 0])}


@pytest.mark.parametrize("name", ["", " ? ", "../up"])
def test_a_bad_set_name_stops_the_job_although_the_host_would_run_its_other_outputs(server, name):
    graph = discovery_graph(name=name, steps=ENDLESS)
    answer = server.post("/prompt", prompt=graph).json()
    assert answer["node_errors"].keys() == {"save"}
    event, details = server.wait(answer["prompt_id"])["status"]["messages"][-1]
    assert event == "execution_error"
    assert "Not started, because 'ConceptSave' (#save) would fail" in details["exception_message"]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (renaming("c5 = coat", steps=ENDLESS), r"#names.*no concept <c5>"),
        (renaming("c1 = c2", steps=ENDLESS), r"#names.*Two concepts"),
        (composing(renaming("c1 = coat", steps=ENDLESS), "<c1>"), r"#composer.*no concept <c1>"),
    ],
)
def test_a_name_that_the_set_cannot_have_is_refused_before_the_training(server, graph, message):
    with pytest.raises(JobError, match=message):
        server.run(graph)


@pytest.mark.parametrize("fault", ["a rename", "a wired name"])
def test_other_mistakes_that_would_leave_nothing_saved_stop_the_job(server, fault):
    graph = renaming("c1 boot" if fault == "a rename" else "", num_concepts=0, steps=ENDLESS)
    if fault == "a wired name":
        graph["text"], graph["save"]["inputs"]["name"] = (
            node("PrimitiveString", value=""),
            ["text", 0],
        )
    entry = server.wait(server.post("/prompt", prompt=graph).json()["prompt_id"])
    assert "Not started" in entry["status"]["messages"][-1][1]["exception_message"]


def test_a_partial_run_is_not_refused_for_the_nodes_that_it_leaves_out(server):
    asked = server.post(
        "/prompt", prompt=discovery_graph(name=""), partial_execution_targets=["report"]
    )
    assert server.wait(asked.json()["prompt_id"])["outputs"].keys() == {"report"}


def test_names_from_cards_and_nodes_that_will_not_run_refuse_nothing(server):
    graph = composing(renaming("#0123456789ab = coat"), "<c9>")
    del graph["use"]
    assert server.run(graph)["save"]["text"][0].endswith("_c1")


def test_a_name_on_another_sets_card_is_refused_before_the_training(server):
    (name,) = server.run(discovery_graph(name="carded"))["save"]["name"]
    first, *_ = load_concepts(server.data / "models" / "embeddings" / name).concepts
    line = f"#{first.identity} = coat"
    assert server.run(composing(renaming(line), "<coat>"))["save"]["text"][0].endswith("_coat")
    with pytest.raises(JobError, match=r"#composer.*no concept <coat>.*give a new set"):
        server.run(composing(renaming(line, steps=ENDLESS), "<coat>"))


def test_an_emptied_cache_costs_no_training(server):
    results = server.data / "user" / "concept_discovery" / "results"
    graph = discovery_graph(name="evicted", seed=77)
    first = server.run(graph)
    kept = {path: path.stat().st_ino for path in results.iterdir()}
    server.post("/free", free_memory=True)
    server.run({"other": node("PreviewAny", source="between")})
    entry = server.wait(server.queue(graph))
    assert "discover" not in dict(entry["status"]["messages"])["execution_cached"]["nodes"]
    assert entry["outputs"] == first
    assert {path: path.stat().st_ino for path in results.iterdir()} == kept
