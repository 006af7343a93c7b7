"""Carry out the lines that people write, in which pictures and groups go by their names."""

import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from ...concepts.concept import Role
from ...errors import UserError
from .board import Board, Pile
from .text import HOW, Command, Mark, checked_name, on_line

GROUPS = re.compile(r"(?:groups?\s*)?(?:<[^<>]+>[\s,;]*)+", re.IGNORECASE)
GROUP_OF = re.compile(r"group\s+of\s+(.+)", re.IGNORECASE)
LIKE_A_HEADING = re.compile(r"[:=<]|^(drop|split|new)(\s|$)", re.IGNORECASE)


class Interpreter:
    def __init__(self, board: Board) -> None:
        self.board, self.found = board, board.found

    def run(self, command: Command) -> None:
        with on_line(command.line):
            target = self.board.find(command.name)
            if command.role not in (None, *self.found.roles):
                raise UserError(f"No {command.role}s were found. Change `find`, or this line.")
            if target and command.role not in (None, target.role):
                raise UserError(f"<{target.name}> is a {target.role}, and no {command.role}.")
        for line, item in command.items:
            with on_line(line):
                role = target.role if target else command.role or self.found.roles[0]
                piles = self._piles(item, role)
                for pile in piles or ():
                    target = self._take_pile(command, pile, target)
                if piles is None:
                    target = self._take_pictures(command, item, role, target)

    def _take_pile(self, command: Command, pile: Pile, target: Pile | None) -> Pile | None:
        """Returns the pile that the command fills, once there is one."""
        if command.verb == "drop":
            self.board.drop(self.board.tiles_in(pile))
        elif command.verb == "split":
            self.board.split(pile)
        elif target or command.role not in (None, pile.role):
            self.board.merge(
                pile, target := target or self._new(command, command.role or pile.role)
            )
        else:
            self.board.rename(target := pile, command.name or pile.name)
        return target

    def _take_pictures(
        self, command: Command, item: str, role: Role, target: Pile | None
    ) -> Pile | None:
        if command.verb == "split":
            raise UserError("Only a group can be split. Write `group of` before the picture.")
        if command.verb == "drop":
            if tiles := self._tiles(item, None):
                self.board.drop(tiles)
        elif tiles := self._tiles(item, role):
            self.board.move(tiles, target := target or self._new(command, role))
        return target

    def _new(self, command: Command, role: Role) -> Pile:
        pile = self.board.new(role)
        if command.name:
            self.board.rename(pile, command.name)
        return pile

    def _piles(self, item: str, role: Role) -> list[Pile] | None:
        """None if the item is of pictures."""
        if self._exactly(item):
            return None
        if GROUPS.fullmatch(item):
            return [self.board.pile(checked_name(name)) for name in re.findall("<.*?>", item)]
        if not (found := GROUP_OF.fullmatch(item)):
            return None
        places = [self.board.places[tile] for tile in self._tiles(found[1], role)]
        if None in places:
            raise UserError(f"'{found[1]}' is in no group. Name another picture of the group.")
        return [pile for pile in dict.fromkeys(places) if pile]

    def _tiles(self, item: str, role: Role | None) -> list[int]:
        """An identity that is not among the pictures means nothing to them."""
        marks = [Mark.read(word.rstrip(",;")) for word in item.split()]
        if all(marks):
            here = (m for m in marks if m and m.identity in self._by_identity)
            places = [(self._by_identity[mark.identity], mark.point) for mark in here]
        else:
            places = [(picture, None) for picture in self._pictures(item)]
        tiles = []
        for picture, point in places:
            if len(own := self.found.tiles_at(picture, point, role)) > 1 and role:
                name = self.found.pictures[picture].name
                raise UserError(f"'{name}' has several parts. Name a group, or use the board.")
            tiles += own
        return tiles

    def _pictures(self, item: str) -> list[int]:
        """One name, or else several between commas."""
        names = [item] if self._called(item) else list(filter(str.strip, re.split("[,;\t]", item)))
        if not names or not all(map(self._called, names)):
            name = next((n for n in names if not self._called(n)), item)
            name = name if any(map(self._called, names)) else item
            hint = HOW if LIKE_A_HEADING.search(name) else "Check its name, or remove the line."
            raise UserError(f"There is no picture '{name.strip():.80}'. {hint}")
        for name in names:
            if len(same := self._called(name)) > 1:
                first, second = (self.found.pictures[number].name for number in same[:2])
                raise UserError(
                    f"'{name}' could be '{first}' or '{second}'. Write all of its name."
                )
        return [self._called(name)[0] for name in names]

    def _exactly(self, name: str) -> list[int]:
        return [
            n for n in self._by_ending.get(_plain(name), ()) if self.found.pictures[n].name == name
        ]

    def _called(self, name: str) -> list[int]:
        """By its whole name if that is one, or else without its folders."""
        name = name.strip()
        if exactly := self._exactly(name):
            return exactly
        plain = _plain(name.strip("\"'`\u201c\u201d\u2018\u2019"))
        ending = self._by_ending.get(plain, [])
        return [n for n in ending if _plain(self.found.pictures[n].name) == plain] or ending

    @cached_property
    def _by_ending(self) -> dict[str, list[int]]:
        pictures = defaultdict(list)
        for number, picture in enumerate(self.found.pictures):
            steps = _plain(picture.name).split("/")
            for start in range(len(steps)):
                pictures["/".join(steps[start:])].append(number)
        return pictures

    @cached_property
    def _by_identity(self) -> dict[str, int]:
        return {picture.identity: number for number, picture in enumerate(self.found.pictures)}


def _plain(name: str) -> str:
    """The same from every system's file manager."""
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/").removeprefix("./")
