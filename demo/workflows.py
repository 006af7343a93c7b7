"""`make workflows`: update each example in ComfyUI's front end, and write its API version.

The page gives a node the inputs that were appended to it since the example was saved.
"""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .browser import Workflow, front_end
from .examples import FOLDER, chosen_names, workflow
from .server import Graph, running_server

FROM_THE_SCHEMA = ("inputs", "outputs", "widgets_values")
ONE_A_LINE = ("nodes", "groups")  # which keeps a diff readable


def up_to_date(saved: Workflow, exported: Workflow) -> Workflow:
    """The layout as it was saved, with today's sockets and widgets."""
    today = {node["id"]: node for node in exported["nodes"]}
    nodes = [
        node | {key: value for key, value in today[node["id"]].items() if key in FROM_THE_SCHEMA}
        for node in saved["nodes"]
    ]
    return saved | {"nodes": nodes, "links": exported["links"]}


def workflow_text(example: Workflow) -> str:
    def text(key: str, value: Any) -> str:
        spread = key in ONE_A_LINE and value
        return _lines("[]", map(_json, value), indent="  ") if spread else _json(value)

    return _lines("{}", (f'"{key}": {text(key, value)}' for key, value in example.items())) + "\n"


def api_text(graph: Graph) -> str:
    nodes = {key: {"class_type": node["class_type"]} | node for key, node in graph.items()}
    return _lines("{}", (f'"{key}": {_json(node)}' for key, node in nodes.items())) + "\n"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _lines(brackets: str, items: Iterable[str], indent: str = "") -> str:
    body = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{brackets[0]}\n{body}\n{indent}{brackets[1]}"


def main() -> None:
    names = chosen_names(__doc__)
    with (
        tempfile.TemporaryDirectory() as data,
        running_server(Path(data)) as server,
        front_end(server) as page,
    ):
        for name in names:
            page.load(saved := workflow(name))
            for path, text in {
                FOLDER / f"{name}.json": workflow_text(up_to_date(saved, page.exported())),
                FOLDER / "api" / f"{name}.json": api_text(page.api_graph()),
            }.items():
                path.write_text(text, encoding="utf-8", newline="\n")
                print("Wrote", path.relative_to(FOLDER.parent))


if __name__ == "__main__":
    main()
