"""Faults on a running server: earlier work stays whole, and the next prompt runs properly."""

import copy
import shutil
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from graphs import node

from concept_discovery.benchmarks._jobs import (
    LOADERS,
    SET,
    outcome,
    saving_job,
    short_jobs,
    stock_job,
)
from concept_discovery.demo.server import PACKS, JobError, running_server
from concept_discovery.formats.files import visible_files
from concept_discovery.formats.library import load_concepts

resource = pytest.importorskip("resource", reason="The faults are made with Linux's limits")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="The faults are made with Linux's limits"
)
JOBS = short_jobs()
SAVERS = ["ConceptSave", "ConceptSaveDataset", "ConceptSaveLabels", "KMMSaveLatents"]


class RefusingHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A server of its own, with a set saved, and with no model and no hub to get one from."""
    data = tmp_path_factory.mktemp("faults")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), RefusingHub) as hub,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        patch.setenv("HF_HUB_CACHE", str(data / "hub"))
        patch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        with running_server(data, PACKS | {"faults": Path(__file__).parent / "pack"}) as server:
            patch.undo()
            server.run(saving_job())
            yield server
        hub.shutdown()


def meeting(fault, graph):
    """The graph with the first input of "work" led through the node that sets the fault."""
    graph = copy.deepcopy(graph)
    name, value = next(iter(graph["work"]["inputs"].items()))
    graph["work"]["inputs"][name] = ["fault", 0]
    return graph | {"fault": node("Fault", value=value, fault=fault)}


def ending(host, graph):
    event, details = host.wait(host.queue(graph))["status"]["messages"][-1]
    return event, details.get("node_id"), details.get("exception_message", "")


def stored(host):
    """What a user or ComfyUI can see of all that has been saved."""
    folders = (host.data / "models" / "embeddings", host.data / "output")
    return {path: path.read_bytes() for folder in folders for path in visible_files(folder)}


def saving(kind, name, seed=1):
    if kind == "ConceptSave":
        return saving_job(name, seed)
    if kind == "KMMSaveLatents":
        drawn = node("KMMGenerate", gan=["gan", 0], count=2, seed=seed)
        return LOADERS | {"drawn": drawn, "work": node(kind, latents=["drawn", 1], name=name)}
    if kind == "ConceptSaveDataset":
        found = node("ConceptGroups", folder="corners", features=["pixels", 0], num_groups=seed)
        save = node(kind, groups=["found", 0], name=name, layout="kohya")
        return LOADERS | {"found": found, "work": save}
    graph = short_jobs(seed)[kind]
    graph["work"]["inputs"]["name"] = name
    graph["sorted"]["inputs"]["images"] = ["few" if seed == 1 else "many", 0]  # for another table
    return graph


@contextmanager
def full_disk(host):
    """The kernel lets the server write the start of a file, and refuses the rest."""
    before = resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, (400, before[1]))
    try:
        yield "File too large"
    finally:
        resource.prlimit(host.process.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(host):
    folders = [host.data / "output", *(host.data / "output").glob("*/")]
    for folder in folders:
        folder.chmod(0o555)
    try:
        yield "Permission denied"
    finally:
        for folder in folders:
            folder.chmod(0o755)


@pytest.fixture(scope="module")
def first_sample(host):
    return outcome(host, stock_job(0))


@pytest.mark.parametrize("kind", JOBS)
def test_a_cancel_or_no_memory_ends_a_node_and_changes_nothing(host, first_sample, kind):
    expected = outcome(host, meeting("none", JOBS[kind]))
    assert expected
    before = stored(host)
    shutil.rmtree(host.data / "user/concept_discovery/results", ignore_errors=True)  # or no work
    assert ending(host, meeting("cancel", JOBS[kind]))[:2] == ("execution_interrupted", "work")
    event, at, message = ending(host, meeting("memory", JOBS[kind]))
    assert (event, at) == ("execution_error", "work")
    assert "memory" in message.lower()
    assert stored(host) == before
    assert outcome(host, meeting("none", JOBS[kind])) == expected


def test_after_all_of_those_the_stock_sampler_draws_what_it_did(host, first_sample):
    assert outcome(host, stock_job(1)) == first_sample


@pytest.mark.parametrize("fault", [full_disk, read_only])
@pytest.mark.parametrize("kind", SAVERS)
def test_a_save_that_fails_leaves_nothing_and_then_needs_no_work_done_again(host, kind, fault):
    name = f"{fault.__name__}_{kind}"
    graph, before = saving(kind, name), stored(host)
    if "found" in graph:  # Find Groups has a sheet of its own to write
        host.run(LOADERS | {"found": graph["found"]})
    with fault(host) as cause, pytest.raises(JobError, match=f"Cannot save .*{cause}"):
        host.run(graph)
    assert stored(host) == before
    assert not [*host.data.glob("[mo]*/**/*.partial"), *host.data.glob(f"[mo]*/**/{name}*")]

    entry = host.wait(host.queue(graph))
    assert graph.keys() - LOADERS.keys() - set(
        dict(entry["status"]["messages"])["execution_cached"]["nodes"]
    ) == {"work"}
    assert all(host.download(file) for file in entry["outputs"]["work"]["files"])


@pytest.mark.parametrize("kind", SAVERS)
def test_two_saves_under_one_name_keep_both(host, kind):
    first = outcome(host, saving(kind, f"twice_{kind}", seed=1))
    before = stored(host)
    second = outcome(host, saving(kind, f"twice_{kind}", seed=2))
    assert first != second
    assert before.items() < stored(host).items()
    assert {*first, *second} <= set(stored(host).values())


def test_a_failed_download_says_where_to_put_the_file_before_any_training(host):
    graph = saving_job("never")
    del graph["discover"]["inputs"]["features"]
    graph["discover"]["inputs"]["steps"] = 100_000
    with pytest.raises(JobError, match=r"Could not download .*save it as .*feature_extractors"):
        host.run(graph)
    assert host.run(saving_job("afterwards"))["work"]["name"] == ["afterwards"]


def test_a_kill_during_a_save_shows_nothing_of_it_and_the_next_server_saves(host, server):
    """This ends the module's server, so it comes last."""
    host.run(meeting("none", saving_job("measured")))
    before = stored(host)
    host.queue(meeting("kill", saving_job("cut_short")))
    assert host.process.wait(timeout=120) == -9
    assert list(host.data.glob("models/embeddings/cut_short/.*.partial"))
    assert stored(host) == before

    for name in (SET, "cut_short"):
        shutil.copytree(
            host.data / "models/embeddings" / name, server.data / "models/embeddings" / name
        )
    assert not [name for name in server.get("/embeddings").json() if "cut_short" in name]
    (name,) = server.run(saving_job("cut_short"))["work"]["name"]
    assert load_concepts(server.data / "models/embeddings" / name).names == ["c1", "c2"]
