"""The jobs on the server, as graphs in the API format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import nodes as host_nodes
from comfy_execution.graph_utils import is_link
from comfy_execution.utils import get_executing_context

from ...kernels.hashing import digest
from .page import server

Node = dict[str, Any]

TARGETS = "concept_discovery_targets"  # in a job's extra data
PRIMITIVES = ("PrimitiveString", "PrimitiveStringMultiline")


@dataclass
class JobGraph:
    id: str
    nodes: dict[str, Node]
    targets: list[str] | None = None  # of a partial run
    _keys: dict[tuple[str, bool], str] = field(default_factory=dict)

    def kind(self, node: str) -> str:
        return self.nodes[node].get("class_type", "")

    def values(self, node: str) -> dict[str, Any]:
        """The inputs that are known before anything runs."""
        inputs = self.nodes[node]["inputs"]
        boxes = {n: s for n, (s, _) in self.wires(node).items() if self.kind(s) in PRIMITIVES}
        typed = {name: self.nodes[box]["inputs"].get("value") for name, box in boxes.items()}
        return {name: value for name, value in (inputs | typed).items() if not is_link(value)}

    def wires(self, node: str) -> dict[str, tuple[str, int]]:
        """The node and output that each other input comes from."""
        inputs = self.nodes[node]["inputs"].items()
        return {name: (v[0], v[1]) for name, v in inputs if is_link(v) and v[0] in self.nodes}

    def needed(self) -> set[str]:
        """The outputs that were asked for, even if they are not valid, and what leads to them."""
        asked = (node for node in self.nodes if self.targets is None or node in self.targets)
        kinds = host_nodes.NODE_CLASS_MAPPINGS
        outputs = (n for n in asked if getattr(kinds.get(self.kind(n)), "OUTPUT_NODE", False))
        return _reached(outputs, lambda node: (s for s, _ in self.wires(node).values()))

    def after(self, source: str) -> set[str]:
        """The nodes that depend on one."""
        starts = {node: {start for start, _ in self.wires(node).values()} for node in self.nodes}
        return _reached([source], lambda s: (n for n in starts if s in starts[n])) - {source}

    def key(self, node: str, with_files: bool = False) -> str:
        """Stands for the node and all that leads to it, in whichever workflow or job.

        The host notes the state of the files that nodes read once the job has started.
        """
        if (node, with_files) not in self._keys:
            self._keys[node, with_files] = ""  # nodes that do not run may be wired in a circle
            wires = {n: (self.key(s, with_files), o) for n, (s, o) in self.wires(node).items()}
            files = with_files and self.nodes[node].get("is_changed")
            values = {name: _plain(value) for name, value in self.values(node).items()}
            self._keys[node, with_files] = digest(self.kind(node), values, wires, files)
        return self._keys[node, with_files]


def find_job(job_id: str) -> JobGraph | None:
    """Waiting, running or ended. None also in a program that loads the nodes without a server."""
    if server() is None:
        return None
    queue = server().prompt_queue
    with queue.mutex:
        running, waiting = queue.get_current_queue_volatile()
        ended = [queue.history[job_id]["prompt"]] if job_id in queue.history else []
    items = (*running, *waiting, *ended)
    found = (JobGraph(job_id, item[2], item[3].get(TARGETS)) for item in items if item[1] == job_id)
    return next(found, None)


def before_queueing(see: Callable[[JobGraph, dict[str, Any]], None]) -> None:
    """Pass each job from a page, and the workflow that its history and pictures will carry."""

    def handle(request: dict[str, Any]) -> dict[str, Any]:
        if targets := request.get("partial_execution_targets"):  # the host does not keep these
            request.setdefault("extra_data", {})[TARGETS] = targets
        if workflow := request.get("extra_data", {}).get("extra_pnginfo", {}).get("workflow"):
            see(JobGraph("", request["prompt"], targets), workflow)
        return request

    if server():
        server().add_on_prompt_handler(handle)


def running_node() -> tuple[JobGraph, str] | None:
    """None also for a node that another one made while the job ran."""
    running = get_executing_context()
    job = running and find_job(running.prompt_id)
    return (job, running.node_id) if job and running.node_id in job.nodes else None


def _plain(value: object) -> object:
    """The host's validation turns a float input's 1 into 1.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _reached(first: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, waiting = set(), list(first)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += neighbours(node)
    return found
