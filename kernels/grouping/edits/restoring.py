"""Bring back what a board showed, among pictures and found groups that may have changed since.

A corrected picture stays where it was put. One that was only seen stays too, unless the user has
since asked for other groups: with other settings, or by its folder. All others go where the
pictures of their found group went.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ...concepts.renaming import NUMBERED
from ...identity import recognise
from ..features import FeatureStore
from ..groups import Group
from .board import Board, Pile
from .found import Found, next_copy
from .text import Mark, Record, State

UNITED = 0.8  # of a found group in one pile; with less, a picture that joins it is doubtful

Listed = Mapping[int, tuple[Pile | None, State]]  # what a record says of each tile that it knows


def restore(found: Found, records: Sequence[Record], store: FeatureStore) -> Board:
    """From the record of these pictures, if there is one. The others are only kept."""
    board = Board(found)
    known = [_pictures_in(record, found, store) for record in records]
    best = max(range(len(records)), key=lambda number: len(known[number]), default=None)
    if best is not None and not known[best]:
        best = None
    board.others = [record for number, record in enumerate(records) if number != best]
    if best is not None:
        board.restored = True
        listed = _read(board, _kept_copies_first(records[best], known[best]), known[best])
        _place(board, listed, regrouped=records[best].settings != found.settings)
        new = set(range(len(found.pictures))) - set(known[best].values())
        board.added = {tile for picture in new for tile in found.tiles_of[picture]}
    return board


def _pictures_in(record: Record, found: Found, store: FeatureStore) -> dict[str, int]:
    """By their identities then. None, unless half of those pictures or of these are among them."""
    listed = {mark.identity for row in record.rows for mark in row.marks}
    known = {p.identity: n for n, p in enumerate(found.pictures) if p.identity in listed}
    unknown = [n for n, picture in enumerate(found.pictures) if picture.identity not in listed]
    if unknown and len(known) < len(listed) and (then := Found.load(store, record.key)):
        missing = listed - known.keys()
        gone = [n for n, picture in enumerate(then.pictures) if picture.identity in missing]
        for now, before in _resized(found, unknown, then, gone).items():
            known[then.pictures[before].identity] = now
    return known if 2 * len(known) >= min(len(listed), len(found.pictures)) else {}


def _resized(found: Found, unknown: list[int], then: Found, gone: list[int]) -> dict[int, int]:
    """Which of the pictures that are gone each unknown one is, at another size. Each is one's."""
    pairs: dict[int, int] = {}
    while unknown and gone:
        same = recognise(found.signatures[unknown].float(), then.signatures[gone].float())
        claims = {now: gone[n] for now, n in zip(unknown, same, strict=True) if n is not None}
        winners = {before: now for now, before in reversed(claims.items())}
        pairs |= {now: before for before, now in winners.items()}
        unknown = [now for now in claims if now not in pairs]
        gone = [before for before in gone if before not in winners]
    return pairs


def _kept_copies_first(record: Record, known: Mapping[str, int]) -> Record:
    """Where exact copies have become fewer, those that were dropped are the ones that are gone."""
    listed = {mark.identity for row in record.rows for mark in row.marks}
    kept = {mark.identity for row in record.rows if row.role for mark in row.marks}
    swaps: dict[str, str] = {}
    for dropped in sorted(known.keys() - kept):
        copy = next_copy(dropped)
        while copy in listed and (copy in known or copy in swaps or copy not in kept):
            copy = next_copy(copy)
        if copy in listed:
            swaps |= {dropped: copy, copy: dropped}

    def swapped(mark: Mark) -> Mark:
        return mark._replace(identity=swaps[mark.identity]) if mark.identity in swaps else mark

    rows = [row._replace(marks=list(map(swapped, row.marks))) for row in record.rows]
    return record._replace(rows=rows)


def _read(board: Board, record: Record, known: Mapping[str, int]) -> Listed:
    """The board gets the record's piles."""
    listed: dict[int, tuple[Pile | None, State]] = {}
    board.piles = []
    for row in record.rows:
        pile = Pile(row.name, row.role, row.named) if row.role else None
        if pile:
            board.piles.append(pile)
        for mark in row.marks:
            here = mark.identity in known
            tiles = board.found.tiles_at(known[mark.identity], mark.point, row.role) if here else []
            # A stray among the looks keeps the subject that it was given.
            said = [n for n in tiles if n not in listed or pile or mark.state is State.CORRECTED]
            listed |= dict.fromkeys(said, (pile, mark.state))
            if not tiles:
                (pile or board).absent.append(mark)
    return listed


def _place(board: Board, listed: Listed, regrouped: bool) -> None:
    found = board.found
    free = [regrouped or found.pictures[tile.picture].confirmed for tile in found.tiles]
    held = {n: own for n, own in listed.items() if own[1] is State.CORRECTED or not free[n]}
    leads = _leads(board, listed, free)
    votes: defaultdict[int | None, Counter[Pile | None]] = defaultdict(Counter)
    for number, (pile, _) in held.items():
        votes[found.tiles[number].group][pile] += 1
    for number, tile in enumerate(found.tiles):
        if own := held.get(number) or _of_a_copy(found, number, held):
            board.places[number], board.states[number] = own
            continue
        board.places[number] = pile = None if tile.group is None else leads[tile.group]
        if (
            pile
            and not free[number]
            and votes[tile.group][pile] < UNITED * votes[tile.group].total()
        ):
            board.states[number] = State.OPEN
    _in_every_role_or_none(board, held)
    _tell_apart(board)


def _leads(board: Board, listed: Listed, free: Sequence[bool]) -> dict[int, Pile | None]:
    """Where each found group goes: with those of its pictures that the user left in place."""
    found, leads = board.found, dict[int, Pile | None]()
    sizes = Counter(tile.group for tile in found.tiles)
    of_piles = Counter(pile for pile, _ in listed.values())
    stayed, moved = Counter[tuple[int, Pile | None]](), Counter[tuple[int, Pile | None]]()
    for number, (pile, state) in listed.items():
        if (group := found.tiles[number].group) is not None and (pile or state is State.CORRECTED):
            (moved if state is State.CORRECTED else stayed)[group, pile] += 1
    known = Counter(group for group, _ in (stayed + moved).elements())
    # Groups that the user has asked for anew must not fall back into one pile.
    apart = {tile.group for tile, own in zip(found.tiles, free, strict=True) if own}
    unmoved = {group for group, _ in stayed}
    emptied = [(pair, count) for pair, count in moved.most_common() if pair[0] not in unmoved]
    for (group, pile), count in (*stayed.most_common(), *emptied):
        taken = group in apart and group in unmoved and pile in leads.values()
        related = 2 * known[group] >= sizes[group] or (pile and 2 * count >= of_piles[pile])
        if group not in leads and related and not taken:
            leads[group] = pile
            name = found.groups[group].name
            if pile and group in unmoved and not pile.named and not NUMBERED.fullmatch(name):
                pile.name = name  # its folder's
    return leads | {k: _own_pile(board, g) for k, g in enumerate(found.groups) if k not in leads}


def _own_pile(board: Board, group: Group) -> Pile:
    pile = board.new(group.role)
    if not NUMBERED.fullmatch(group.name) or all(p.name != group.name for p in board.piles):
        pile.name = group.name
    return pile


def _of_a_copy(found: Found, number: int, held: Listed) -> tuple[Pile | None, State] | None:
    """A near-duplicate goes where its family is, if its folder does not say."""
    tile = found.tiles[number]
    if (picture := found.pictures[tile.picture]).confirmed:
        return None
    family = (n for each in found.families.get(picture.original, ()) for n in found.tiles_of[each])
    places = [held[n] for n in family if n in held and found.tiles[n][1:3] == tile[1:3]]
    return min(places, key=lambda place: place[0] is None, default=None)


def _in_every_role_or_none(board: Board, held: Listed) -> None:
    if board.found.masks is not None:
        return
    for picture, tiles in enumerate(board.found.tiles_of):
        if any(board.places[tile] is None for tile in tiles):
            if any(held[tile][0] for tile in tiles if tile in held):
                board.complete([picture])
            else:
                for tile in tiles:
                    board.places[tile] = None


def _tell_apart(board: Board) -> None:
    """A folder, or a group that has come back, may bring a name that is in use."""
    names = set()
    for pile in sorted(board.shown(), key=lambda pile: not pile.named):
        if pile.name in names:
            pile.name, pile.named = board.new(pile.role).name, False
        names.add(pile.name)
