"""ComfyUI's front end in a real Chromium."""

import os

import pytest
from graphs import discovery_graph
from playwright.sync_api import expect

from concept_discovery.demo.browser import CHROMIUM, PATIENCE, front_end

expect.set_options(timeout=PATIENCE)


# Not for the whole session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module")
def opened(server):
    if CHROMIUM is None and "CI" not in os.environ:
        pytest.skip("Chromium is not installed")
    with front_end(server) as started:
        yield started


@pytest.fixture
def comfy(opened):
    """Fails any test that leaves an error in the console. The host has its own as it starts."""
    assert not [error for error in opened.errors if "/extensions/concept-" in error]
    opened.errors.clear()
    yield opened
    assert not opened.errors


@pytest.fixture(scope="module")
def saved_set(server):
    """The name of a saved set of three concepts, which no test renames."""
    return server.run(discovery_graph(name="for the browser"))["save"]["name"][0]


@pytest.fixture(scope="module", params=["canvas", "nodes 2.0"])
def renderer(request, opened):
    switch = "(on) => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', on)"
    opened.page.evaluate(switch, request.param == "nodes 2.0")
    return request.param
