"""What the user can do on the board. Tiles go by their numbers, and groups by their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....kernels.errors import UserError
from ....kernels.grouping.edits import Board, Pile
from ....sheets.groups import counted


@dataclass(frozen=True)
class Outcome:
    news: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)  # for the prompts that mention them
    made: str | None = None  # the name of a new group


def carry_out(board: Board, action: Mapping[str, Any]) -> Outcome:
    before = list(board.places)

    def changed() -> str:
        tiles = zip(board.found.tiles, before, board.places, strict=True)
        moved = [tile.picture for tile, then, now in tiles if then is not now]
        whole = board.found.masks is None
        return counted(len(set(moved)), "picture") if whole else counted(len(moved), "part")

    match action:
        case {"verb": "move", "tiles": tiles, "to": to}:
            _move(board, tiles, board.pile(to))
            return Outcome(f"Moved {changed()} to {to}.")
        case {"verb": "new", "tiles": [first, *_] as tiles}:
            _move(board, tiles, pile := board.new(board.found.tiles[first].role))
            return Outcome(f"Moved {changed()} to the new group {pile.name}.", made=pile.name)
        case {"verb": "drop", "tiles": tiles}:
            board.drop(tiles)
            return Outcome(f"Dropped {changed()}.")
        case {"verb": "confirm", "tiles": tiles}:
            for pile in filter(None, {before[tile] for tile in tiles}):
                board.move([tile for tile in tiles if before[tile] is pile], pile)
            return Outcome("Confirmed.")
        case {"verb": "merge", "group": group, "to": to}:
            board.merge(board.pile(group), board.pile(to))
            return Outcome(f"Merged {group} into {to}.", {group: to})
        case {"verb": "split", "group": group}:
            pile = board.split(board.pile(group))
            return Outcome(f"Split {changed()} from {group} as {pile.name}.", made=pile.name)
        case {"verb": "rename", "group": group, "name": name}:
            board.rename(pile := board.pile(group), name)
            return Outcome(f"Renamed {group} to {pile.name}.", {group: pile.name})
    raise UserError("This page is of another version of the pack. Reload it.")


def _move(board: Board, tiles: Sequence[int], pile: Pile) -> None:
    """A picture that is taken from among the subjects and put among the looks changes its look."""
    found = board.found
    if found.masks is None:
        tiles = [n for t in tiles for n in found.tiles_at(found.tiles[t].picture, None, pile.role)]
    board.move(tiles, pile)
