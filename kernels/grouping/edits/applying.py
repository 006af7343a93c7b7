"""From groups and the text of `edits` to corrected groups."""

import logging
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...concepts.concept import rivals_among
from ...errors import UserError
from ..features import NO_STORE, FeatureStore
from ..groups import Groups
from .board import Board
from .commands import Interpreter
from .found import Found
from .restoring import restore
from .text import State, parse

ELSEWHERE = "The board's corrections in `edits` are for other pictures, so they do not apply here."


@torch.inference_mode(False)  # training takes the result
def apply_edits(groups: Groups, text: str, store: FeatureStore = NO_STORE) -> Groups:
    """With the `store` that a board was shown from, its pictures are known at other sizes too."""
    if not text.strip():
        return groups
    board = read_board(Found.of(groups), text, store)
    if board.others and not board.restored:
        logging.warning(ELSEWHERE)
    return _corrected(groups, board)


def read_board(found: Found, text: str, store: FeatureStore = NO_STORE) -> Board:
    records, commands = parse(text)
    interpreter = Interpreter(restore(found, records, store))
    for command in commands:
        interpreter.run(command)
    return interpreter.board


def _corrected(groups: Groups, board: Board) -> Groups:
    if not (shown := board.shown()):
        raise UserError("`edits` drops every picture. Put some back in a group.")
    found, count = board.found, len(groups.sources)
    members = torch.zeros(count, len(shown), dtype=torch.bool)
    masks = groups.masks
    if masks is not None:
        masks = torch.zeros(count, len(shown), *masks.shape[2:], dtype=masks.dtype)
    for column, tiles in enumerate(shown.values()):
        members[[found.tiles[number].picture for number in tiles], column] = True
        if masks is not None and groups.masks is not None:
            for picture, _, _, group in (found.tiles[number] for number in tiles):
                masks[picture, column] |= groups.masks[picture, group]

    def pictures_with(state: State) -> Tensor:
        return torch.tensor([state in (board.states[n] for n in own) for own in found.tiles_of])

    confirmed, doubtful = pictures_with(State.CORRECTED), pictures_with(State.OPEN)
    if confirmed.any():
        added = torch.tensor([own[0] in board.added for own in found.tiles_of])
        confirmed |= ~doubtful & ~added
    confirmed |= groups.confirmed
    edited = replace(
        groups,
        groups=tuple(board.group(pile, tiles) for pile, tiles in shown.items()),
        members=members,
        doubtful=doubtful & ~confirmed & members.any(1),
        confirmed=confirmed,
        duplicates=_still_together(found, members),
        masks=masks,
    )
    unmoved = torch.equal(members, groups.members)
    return edited if unmoved else replace(edited, soft_assignment=_soft(groups, edited))


def _soft(before: Groups, after: Groups) -> Tensor:
    """A picture's odds for each found group go where that group's pictures went."""
    went = before.members.float().T @ after.members.float()
    soft = torch.zeros(after.members.shape)
    for columns in rivals_among(after.roles):
        rows = [k for k, role in enumerate(before.roles) if role == after.roles[columns[0]]]
        odds = before.soft_assignment[:, rows] @ F.normalize(went[rows][:, columns], p=1)
        own = after.members[:, columns]
        sure = own.any(1, keepdim=True) & (after.confirmed[:, None] | (after.masks is not None))
        soft[:, columns] = F.normalize(torch.where(sure, own, odds + 1e-9), p=1)
    return soft


def _still_together(found: Found, members: Tensor) -> dict[int, int]:
    """Each near-duplicate's original, among those of its family that share its groups."""
    duplicates = {}
    for family in found.families.values():
        firsts: dict[tuple[bool, ...], int] = {}
        for picture in family:
            if (first := firsts.setdefault(tuple(members[picture].tolist()), picture)) != picture:
                duplicates[picture] = first
    return dict(sorted(duplicates.items()))
