"""What the page draws."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ....formats.galleries import Shown
from ....kernels.concepts.renaming import NUMBERED
from ....kernels.errors import UserError
from ....kernels.grouping.edits import ELSEWHERE, Board, Found, State, read_board
from ....sheets.board import ACROSS, cells
from ....sheets.groups import counted
from ..finding import feature_store
from .actions import carry_out
from .keeping import last_run


def answer(
    key: str, edits: str | None, drawn: str = "", action: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`edits` is None where it comes over a wire. `drawn` is the board whose tiles the page has."""
    found, run = last_run(key)
    text, told = run["edits"] if edits is None else edits, dict[str, Any]()
    try:
        board = read_board(found, text, feature_store())
    except UserError as error:
        if action:
            raise
        board, told = Board(found), {"fault": str(error)}
    if action:
        if drawn != found.key:
            raise UserError("The groups were found again meanwhile. Try once more.")
        if action["verb"] == "reset":
            text, told = "\n".join(map(str, board.others)), {"news": "Back to the groups as found."}
        else:
            told, text = asdict(carry_out(board, action)), board.text()
        board = read_board(found, text, feature_store())  # what a run will make of it
    untouched = text.split() == "\n".join(map(str, board.others)).split()
    return {
        "board": found.key,
        **({} if drawn == found.key else {"across": ACROSS, "tiles": _tiles(found, run)}),
        "captions": run["captions"],
        **_arrangement(board),
        "edited": not untouched,
        "note": ELSEWHERE if untouched and board.others else "",
        **({"edits": text} if action else {}),
        **told,
    }


def _tiles(found: Found, run: Shown) -> list[dict[str, Any]]:
    """All that no correction changes."""
    described = []
    for tile, cell in zip(found.tiles, cells(found), strict=True):
        picture = found.pictures[tile.picture]
        copied = picture.original != tile.picture
        described.append(
            {
                "picture": tile.picture,
                "name": picture.name,
                "aspect": run["aspects"][tile.picture],
                "cell": cell,
                "original": found.pictures[picture.original].name if copied else None,
            }
        )
    return described


def _arrangement(board: Board) -> dict[str, Any]:
    found, shown = board.found, board.shown()
    out = board.tiles_in(None)
    if found.masks is None:
        out = [tile for tile in out if found.tiles[tile].role == found.roles[0]]
    corrected = {tile for tile, state in enumerate(board.states) if state is State.CORRECTED}
    doubtful = [
        tile
        for tiles in shown.values()
        for tile in tiles
        if found.pictures[found.tiles[tile].picture].doubtful or board.states[tile] is State.OPEN
    ]
    taken = {pile.name for pile in shown}
    groups = [
        {
            "name": pile.name,
            "role": pile.role,
            "suggestions": [
                word
                for word in board.group(pile, tiles).suggestions
                if word not in taken and NUMBERED.fullmatch(pile.name)
            ],
            "splits": pile.role in found.points and len(tiles) > 1,
            "tiles": _in_order(found, tiles),
        }
        for pile, tiles in shown.items()
    ]
    return {
        "summary": f"{counted(len(found.pictures), 'picture')} in {counted(len(groups), 'group')}",
        "groups": groups,
        "out": _in_order(found, out),
        "corrected": sorted(corrected),
        "doubtful": [tile for tile in doubtful if tile not in corrected],
        "added": sorted(board.added),
    }


def _in_order(found: Found, tiles: Sequence[int]) -> list[int]:
    """What was found together lies together, with each near-duplicate after its original."""
    sizes = Counter(found.tiles[tile].group for tile in tiles)
    turns = {group: turn for turn, (group, _) in enumerate(sizes.most_common())}

    def rank(tile: int) -> tuple[int, bool, int, bool]:
        number = found.tiles[tile].picture
        original = found.pictures[number].original
        return (
            turns[found.tiles[tile].group],
            found.pictures[original].doubtful,
            original,
            number != original,
        )

    return sorted(tiles, key=rank)
