"""ComfyUI's own front end in a headless Chromium, for the tests and for `make workflows`."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import ConsoleMessage, Page, Route, sync_playwright

from .server import Graph, JobError, Server

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
PATIENCE = 300_000  # ms, for a busy machine
SETTINGS = {
    "Comfy.TutorialCompleted": True,
    "Comfy.Minimap.Visible": False,
    "Comfy.VersionCompatibility.DisableWarnings": True,
    "Comfy.VueNodes.Enabled": False,
    "Comfy.Workflow.ShowMissingModelsWarning": False,
    "LiteGraph.Canvas.MaximumFps": 5,  # there is no GPU to draw with
}
RUN = "void app.extensionManager.command.execute('Comfy.QueuePrompt')"
NOTE_ENDED_JOBS = """() => {
    window.endedJobs = new Set();
    for (const end of ["execution_success", "execution_error", "execution_interrupted"])
        app.api.addEventListener(end, ({ detail }) => endedJobs.add(detail.prompt_id));
}"""

Workflow = dict[str, Any]  # in the format that the browser saves


class FrontEnd:
    def __init__(self, page: Page, server: Server) -> None:
        self.page, self.server = page, server
        self.errors: list[str] = []
        page.on("pageerror", lambda error: self.errors.append(f"{error}\n{error.stack}"))
        page.on("console", self._note_error)
        # The host asks model hubs for the sizes of files. Nothing leaves this machine.
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.fulfill())

    def _note_error(self, line: ConsoleMessage) -> None:
        # The host looks up nodes and models online, which its own offline mode then blocks.
        if line.type == "error" and "Content Security Policy" not in line.text:
            self.errors.append(f"{line.text} at {line.location['url']}")

    def visit(self) -> None:
        """Open the page, or reload it, and wait for the workflow that it restores."""
        self.page.goto(self.server.url)
        self.page.wait_for_function(
            "window.app?.extensionManager.workflow.activeWorkflow && !app.extensionManager.spinner",
            polling=100,
        )
        self.page.evaluate(NOTE_ENDED_JOBS)

    def load(self, workflow: Workflow, name: str = "example") -> None:
        opening = "async ([w, name]) => void (await app.loadGraphData(w, true, true, name))"
        self.page.evaluate(opening, [workflow, name])

    def queue(
        self,
        swap: Callable[[Graph], Graph],
        press: Callable[[], object] | None = None,
        partly: bool = False,
    ) -> str:
        """Press Run, or `press` something else. The job passes through `swap` to the server.

        With `partly`, the server may refuse some of its outputs.
        """

        def send_swapped(route: Route) -> None:
            job: Any = route.request.post_data_json
            route.continue_(post_data=job and job | {"prompt": swap(job["prompt"])})

        self.page.route("**/api/prompt", send_swapped)
        with self.page.expect_response(
            lambda response: response.url.endswith("/prompt") and response.request.method == "POST"
        ) as answer:
            press() if press else self.page.evaluate(RUN)
        self.page.unroute("**/api/prompt")
        if not answer.value.ok or (answer.value.json()["node_errors"] and not partly):
            raise JobError(answer.value.text())
        return answer.value.json()["prompt_id"]

    def wait(self, job: str) -> dict[str, Any]:
        """The job's entry in the history, once the page has heard that it ended."""
        self.page.wait_for_function("(job) => endedJobs.has(job)", arg=job, polling=100)
        return self.server.wait(job)

    def workflow(self) -> Workflow:
        return self.page.evaluate("JSON.parse(JSON.stringify(app.graph.serialize()))")

    def exported(self) -> Workflow:
        """What Export gives, which lists a widget among a node's inputs only if it is wired."""
        export = "async () => JSON.stringify((await app.graphToPrompt()).workflow)"
        return json.loads(self.page.evaluate(export))

    def api_graph(self) -> Graph:
        """What Export (API) gives, less the inputs that only one front end or another adds."""
        graph: Graph = self.page.evaluate("async () => (await app.graphToPrompt()).output")
        for node in graph.values():
            (schema,) = self.server.get(f"/object_info/{node['class_type']}").json().values()
            names = [name for group in schema["input"].values() for name in group]
            node["inputs"] = {n: node["inputs"][n] for n in names if n in node["inputs"]}
        return {key: graph[key] for key in sorted(graph, key=int)}


@contextmanager
def front_end(server: Server) -> Iterator[FrontEnd]:
    if CHROMIUM is None:
        raise RuntimeError("Install Chromium, or set CHROMIUM to the path of one.")
    server.post("/settings", **SETTINGS).raise_for_status()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        page = browser.new_page(
            viewport={"width": 1600, "height": 1000},
            permissions=["clipboard-read", "clipboard-write"],
            reduced_motion="reduce",
        )
        page.set_default_timeout(PATIENCE)
        opened = FrontEnd(page, server)
        opened.visit()
        yield opened
