"""Where every tile lies, and all the ways to change that."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...concepts.concept import Role, numbered_name
from ...concepts.renaming import NUMBERED
from ...errors import UserError
from ...limits import CONCEPTS
from ..groups import Group
from ..space import FeatureSpace
from .found import Found
from .text import Mark, Record, Row, State, checked_name


@dataclass(eq=False)
class Pile:
    """A group while it is corrected."""

    name: str
    role: Role
    named: bool = False  # by the user
    absent: list[Mark] = field(default_factory=list)  # not here now, and kept for their return


class Board:
    """It begins as the groups were found."""

    def __init__(self, found: Found) -> None:
        self.found = found
        self.piles = [Pile(group.name, group.role) for group in found.groups]
        # For each tile. None is for what is left out: a stray, or dropped.
        self.places = [None if t.group is None else self.piles[t.group] for t in found.tiles]
        self.states = [
            State.OPEN if found.pictures[tile.picture].doubtful else State.SEEN
            for tile in found.tiles
        ]
        self.added: set[int] = set()  # the tiles that came after the last correction
        self.absent: list[Mark] = []  # of those that are left out
        self.others: list[Record] = []  # of other folders
        self.restored = False  # from a record of these pictures

    def shown(self) -> dict[Pile, list[int]]:
        """The piles that hold tiles, with those. Subjects come first."""
        piles = [pile for role in self.found.roles for pile in self.piles if pile.role == role]
        held: dict[Pile, list[int]] = {pile: [] for pile in piles}
        for tile, pile in enumerate(self.places):
            if pile:
                held[pile].append(tile)
        return {pile: tiles for pile, tiles in held.items() if tiles}

    def tiles_in(self, pile: Pile | None) -> list[int]:
        return [tile for tile, place in enumerate(self.places) if place is pile]

    def find(self, name: str) -> Pile | None:
        return next((p for p in self.piles if p.name == name and p in self.places), None)

    def pile(self, name: str) -> Pile:
        if (pile := self.find(name)) is None:
            known = ", ".join(f"<{pile.name}>" for pile in self.shown())
            raise UserError(f"There is no group <{name}>. The groups are {known or 'all dropped'}.")
        return pile

    def group(self, pile: Pile, tiles: Sequence[int]) -> Group:
        """With the words and repeats of the found group that it mostly is, under its own name."""
        if (source := self._source(pile, tiles)) is None:
            return Group(pile.name, pile.role)
        found = self.found.groups[source]
        own = [n for n, tile in enumerate(self.found.tiles) if tile.group == source]
        still_fit = 2 * len(set(own) & set(tiles)) > len(own)
        return replace(found, name=pile.name, suggestions=found.suggestions if still_fit else ())

    def new(self, role: Role) -> Pile:
        """An empty one. It never takes a number that a prompt may still mention."""
        names = [pile.name for pile in self.piles] + [group.name for group in self.found.groups]
        numbers = [int(name[1:].split("_")[0]) for name in names if NUMBERED.fullmatch(name)]
        self.piles.append(Pile(numbered_name(max(numbers, default=0)), role))
        return self.piles[-1]

    def rename(self, pile: Pile, name: str) -> None:
        name = checked_name(name)
        if self.find(name) not in (None, pile):
            raise UserError(f"Another group is named <{name}>. Merge the two, or choose another.")
        pile.name, pile.named = name, True

    def move(self, tiles: Iterable[int], pile: Pile) -> None:
        """Near-duplicates go with their original. A move to its own pile confirms a tile."""
        moved = self._with_copies(tiles)
        for number in moved:
            tile = self.found.tiles[number]
            name = self.found.pictures[tile.picture].name
            if tile.role != pile.role:
                raise UserError(f"<{pile.name}> is a {pile.role}, so it cannot take a {tile.role}.")
            if self.found.masks is not None and tile.group is None:
                raise UserError(f"No part was found in '{name}', so it cannot join <{pile.name}>.")
        self._correct(moved, pile)
        self.complete(self.found.tiles[number].picture for number in moved)
        CONCEPTS.check(len(set(self.places) - {None}), "The set")

    def drop(self, tiles: Iterable[int]) -> None:
        """A part goes alone, and a whole picture leaves its groups of every role."""
        dropped = self._with_copies(tiles)
        if self.found.masks is None:
            dropped = [n for t in dropped for n in self.found.tiles_of[self.found.tiles[t].picture]]
        self._correct(dropped, None)

    def merge(self, pile: Pile, into: Pile) -> None:
        if pile is not into:
            self.move(self.tiles_in(pile), into)
            into.absent += [mark._replace(state=State.CORRECTED) for mark in pile.absent]
            pile.absent = []

    def split(self, pile: Pile) -> Pile:
        """In two, by the features that it was found with. Returns the smaller, new half."""
        if pile.role not in self.found.points:
            raise UserError(f"<{pile.name}> cannot be split for you. Move some to a new group.")
        tiles = self.tiles_in(pile)
        pictures = [self.found.tiles[tile].picture for tile in tiles]
        originals = [self.found.pictures[picture].original for picture in pictures]
        space = FeatureSpace(self.found.points[pile.role][originals], role=pile.role)
        if space.different < 2:
            raise UserError(f"<{pile.name}> has only one picture, as copies count once.")
        halves = space.assign(2).members
        smaller = halves[:, 1 - halves.sum(0).argmax()].tolist()
        self.piles.insert(self.piles.index(pile) + 1, self.new(pile.role))
        other = self.piles.pop()
        self.move([tile for tile, goes in zip(tiles, smaller, strict=True) if goes], other)
        return other

    def complete(self, pictures: Iterable[int]) -> None:
        """Whole pictures that are in a group get one of each role: that of those most like them."""
        if self.found.masks is not None:
            return
        tiles = self.found.tiles
        for number in [n for picture in pictures for n in self.found.tiles_of[picture]]:
            if self.places[number] is None:
                own = tiles[number]
                placed = [
                    each for each in zip(self.places, tiles, self.states, strict=True) if each[0]
                ]
                like = [
                    p for p, t, s in placed if t.group == own.nearest and s is not State.CORRECTED
                ]
                votes = Counter(like or [p for p, t, _ in placed if t.role == own.role])
                self.places[number] = votes.most_common(1)[0][0] if votes else self.new(own.role)

    def text(self) -> str:
        """What brings all of this back, also among other pictures and other found groups."""
        marks: dict[Pile | None, list[Mark]] = {pile: [] for pile in (*self.piles, None)}
        for picture, own in zip(self.found.pictures, self.found.tiles_of, strict=True):
            if all(self.places[tile] is None for tile in own):
                corrected = State.CORRECTED in (self.states[tile] for tile in own)
                state = State.CORRECTED if corrected else State.SEEN
                marks[None].append(Mark(picture.identity, None, state))
                continue
            for tile in own:
                mark = Mark(picture.identity, self.found.anchors[tile], self.states[tile])
                marks[self.places[tile]].append(mark)
        rows = [Row(p.role, p.name, p.named, marks[p] + p.absent) for p in self.piles]
        rows.append(Row(None, "", False, marks[None] + self.absent))
        record = Record(self.found.key, self.found.settings, [row for row in rows if row.marks])
        return "\n".join(map(str, [record, *self.others]))

    def _correct(self, tiles: Iterable[int], pile: Pile | None) -> None:
        """Whoever corrects one picture has passed the others, so none is left open."""
        self.states = [State.SEEN if state is State.OPEN else state for state in self.states]
        self.added = set()
        for tile in tiles:
            self.places[tile], self.states[tile] = pile, State.CORRECTED

    def _with_copies(self, tiles: Iterable[int]) -> list[int]:
        found, chosen = self.found, list(tiles)
        return chosen + [
            other
            for tile in chosen
            for copy in found.families.get(found.tiles[tile].picture, ())[1:]
            for other in found.tiles_of[copy]
            if self.places[other] is self.places[tile]
            and found.tiles[other][1:3] == found.tiles[tile][1:3]
        ]

    def _source(self, pile: Pile, tiles: Sequence[int]) -> int | None:
        """What was merged into a pile does not count against what it was."""
        groups = {t: group for t in tiles if (group := self.found.tiles[t].group) is not None}
        namesakes = [g for g in groups.values() if self.found.groups[g].name == pile.name]
        stayed = [g for tile, g in groups.items() if self.states[tile] is not State.CORRECTED]
        votes = Counter(stayed or namesakes or groups.values())
        return votes.most_common(1)[0][0] if votes else None
