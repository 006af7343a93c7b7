"""What the gallery rests on: cards, where they are kept, and the text that loads a concept."""

import shutil

import torch
from graphs import discovery_graph, node
from PIL import Image
from sets import made_up

from concept_discovery.formats.embeddings import embedding_bytes
from concept_discovery.formats.galleries import GalleryFolder
from concept_discovery.formats.library import embedding_name, save_once
from concept_discovery.kernels.concepts.editing import edit
from concept_discovery.sheets.cards import cards


def ask(server, route, **question):
    return server.post(f"/concept_discovery/{route}", **question).json()


def test_a_card_has_its_strongest_pictures_and_its_share_among_those_of_its_role():
    first, second = cards(made_up())
    assert [picture["name"] for picture in first["pictures"]] == ["0.png", "3.png", "1.png"]
    assert (first["share"], second["share"]) == (2.5 / 4, 0.5 / 4)  # one picture fits neither
    mixed = made_up([[0.5, 0, 0.5], [0, 0.5, 0.5]], ("subject", "subject", "look"))
    assert [card["share"] for card in cards(mixed)] == [0.5, 0.5, 1]


def test_a_gallery_outlasts_a_restart_or_its_folder_and_a_key_reaches_no_other_file(tmp_path):
    shown, running = {"cards": cards(made_up())}, GalleryFolder(tmp_path / "elsewhere")
    running.save("abc", shown)
    assert GalleryFolder(tmp_path / "elsewhere").load("abc") == shown
    assert [GalleryFolder(tmp_path).load(key) for key in ("abc", "elsewhere/abc")] == [{}, {}]
    shutil.rmtree(tmp_path / "elsewhere")
    assert running.load("abc") == shown


def test_a_concept_is_found_in_the_preferred_set_or_else_in_the_newest(tmp_path):
    concepts = made_up()
    for name in ("b", "c", "a_newest"):
        save_once(edit(concepts, rename="c1 = c2, c2 = c1"), name, [tmp_path])
    save_once(made_up(seed=1), "other", [tmp_path])
    wanted = concepts.concepts[0].identity
    assert embedding_name(wanted, [tmp_path], ["gone", "other", "c"]) == "c_c2"
    shutil.rmtree(tmp_path / "a_newest")
    save_once(concepts, "z", [tmp_path])
    assert embedding_name(wanted, [tmp_path], []) == "z_c1"
    assert embedding_name("0" * 12, [tmp_path], []) is None


def test_an_embedding_from_another_tool_gets_a_card_with_the_text_that_loads_it(server):
    path = server.data / "models" / "embeddings" / "bought" / "style.v2.safetensors"
    path.parent.mkdir(parents=True)
    path.write_bytes(embedding_bytes("SD1", {"l": torch.ones(2, 8)}))
    lineage = {"saved": "bought/style.v2.safetensors"}
    (card,) = ask(server, "cards", lineage=lineage)["cards"]
    text = ask(server, "embedding", lineage=lineage, concept_id=card["id"], saves=[])["text"]
    assert (text, card["share"]) == ("embedding:bought/style.v2", None)
    refusal = ask(server, "cards", lineage={"saved": "../style"})
    assert "outside ComfyUI's folders" in refusal["problem"]


def test_a_node_does_not_take_another_set_in_its_old_place_for_its_own(server):
    key = ask(server, "job", job_id=(job := server.queue(discovery_graph(name="gone"))))["save"]
    server.wait(job)
    assert ask(server, "place", key=key) == {"place": "models/embeddings/gone", "exists": True}
    for folder in server.data.glob("[mo]*/*/gone"):
        shutil.rmtree(folder)
    assert server.run(discovery_graph(name="gone", seed=1))["save"]["name"] == ["gone"]
    assert not ask(server, "place", key=key)["exists"]


def test_the_cards_follow_a_folder_whose_pictures_come_and_go(server):
    folder = shutil.copytree(server.data / "input" / "corners", server.data / "input" / "changing")

    def shown_and_put_out():
        graph = discovery_graph("changing", num_concepts=2)
        graph["save"] = node("PreviewAny", source=["discover", 2])
        report = server.wait(job := server.queue(graph))["outputs"]["report"]["text"][0]
        key = ask(server, "job", job_id=job)["discover"]
        identities = [card["id"] for card in ask(server, "cards", lineage={"run": key})["cards"]]
        assert all(identity in report for identity in identities)
        return identities

    before = shown_and_put_out()
    Image.new("RGB", (64, 64), "red").save(folder / "new.png")
    assert shown_and_put_out() != before
    (folder / "new.png").unlink()
    assert shown_and_put_out() == before
