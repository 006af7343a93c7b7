"""What the nodes that save share: a name checked early, and a report that stays true."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from comfy_api.latest import io

from ..backends.comfy.folders import download_entry, output_folder
from ..formats.changes import FileStates, file_states, still_there
from ..formats.files import name_to_save
from .showing import show_saved
from .sockets import validated

# By a node's class and the name that it was given.
_reported: defaultdict[tuple[str, str], FileStates] = defaultdict(dict)
_losses: Counter[tuple[str, str]] = Counter()


class SavingNode(io.ComfyNode):
    """A node with a `name` to save under."""

    @classmethod
    def validate_inputs(cls, name: str | None = None) -> bool | str:
        return validated(name_to_save, name)

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None, **_: object) -> int:
        """Grows once a reported file has gone or changed, or the host would report it again."""
        kind = cls.define_schema().node_id
        keys = [key for key in _reported if key[0] == kind and name in (None, key[1])]
        for key in keys:
            if not still_there(_reported[key]):
                _reported[key].clear()
                _losses[key] += 1
        return sum(_losses[key] for key in keys)

    @classmethod
    def report(
        cls, name: str, place: Path, files: Sequence[Path], ui: dict[str, Any], entry: str = ""
    ) -> io.NodeOutput:
        """`place` is shown on the node, and those of `files` in the output folder can be fetched.

        `entry` is what a loader's list calls the new file, and `ui` may list new `loras`.
        """
        _reported[cls.define_schema().node_id, name] |= (states := file_states(files))
        show_saved(place, states, entry, ui.get("loras", []))
        served = [download_entry(path) for path in files if path.is_relative_to(output_folder())]
        return io.NodeOutput(ui=ui | {"files": served})
