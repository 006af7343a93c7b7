"""Groups as they were found, in the form that is corrected. It is stored without the pictures."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...concepts.concept import IDENTITY_LENGTH, Role, rivals_among
from ...hashing import digest
from ...identity import signatures
from ..features import FeatureStore
from ..groups import Group, Groups
from ..settings import GroupSettings

VERSION = 1  # of what is stored
Point = tuple[int, int]  # per cent of a picture, across and down


class Picture(NamedTuple):
    name: str
    identity: str
    original: int  # itself, unless it is a near-duplicate
    doubtful: bool
    confirmed: bool  # before any edit, as by the folder that it lies in


class Tile(NamedTuple):
    """What can be moved: a picture in one of its roles, or one part of a picture."""

    picture: int
    role: Role
    group: int | None  # None for a stray
    nearest: int  # its group, or the one that a stray is most like


@dataclass(frozen=True, eq=False)
class Found:
    groups: tuple[Group, ...]
    pictures: tuple[Picture, ...]
    tiles: tuple[Tile, ...]
    settings: str  # the extractor, and those that differ from the defaults
    signatures: Tensor  # of each picture, to know it at another size
    masks: Tensor | None  # of parts: bool [T, h, w]
    points: Mapping[Role, Tensor]  # [N, F], to split a group by

    @classmethod
    def of(cls, groups: Groups) -> "Found":
        names, count = [source.name for source in groups.sources], len(groups.sources)
        originals = [groups.duplicates.get(number, number) for number in range(count)]
        flags = groups.doubtful.tolist(), groups.confirmed.tolist()
        identities = _identities(groups.pictures.digests())
        tiles, masks = _tiles(groups), None
        if groups.masks is not None:
            masks = torch.stack([groups.masks[t.picture, t.nearest] > 0 for t in tiles])
        return cls(
            groups.groups,
            tuple(map(Picture, names, identities, originals, *flags)),
            tiles,
            _chosen(groups.settings, groups.extractor),
            signatures(source.thumbnail for source in groups.sources).half(),
            masks,
            groups.points,
        )

    @classmethod
    def load(cls, store: FeatureStore, key: str) -> "Found | None":
        if not (kept := store.load(digest("found", VERSION, key))):
            return None
        groups, pictures, tiles, settings = json.loads(kept["plain"].numpy().tobytes())
        return cls(
            tuple(Group(**g | {"suggestions": tuple(g["suggestions"])}) for g in groups),
            tuple(Picture(*each) for each in pictures),
            tuple(Tile(*each) for each in tiles),
            settings,
            kept["signatures"],
            kept.get("masks"),
            {group["role"]: kept[group["role"]] for group in groups if group["role"] in kept},
        )

    def save(self, store: FeatureStore) -> None:
        tensors = {
            "plain": torch.frombuffer(bytearray(self._plain.encode()), dtype=torch.uint8),
            "signatures": self.signatures,
            **{str(role): points for role, points in self.points.items()},
            **({} if self.masks is None else {"masks": self.masks}),
        }
        store.save(digest("found", VERSION, self.key), tensors)

    @cached_property
    def key(self) -> str:
        return digest(self._plain, self.masks, self.points)[:IDENTITY_LENGTH]

    @cached_property
    def roles(self) -> list[Role]:
        return list(dict.fromkeys(group.role for group in self.groups))

    @cached_property
    def tiles_of(self) -> list[list[int]]:
        """For each picture."""
        own: list[list[int]] = [[] for _ in self.pictures]
        for number, tile in enumerate(self.tiles):
            own[tile.picture].append(number)
        return own

    @cached_property
    def families(self) -> Mapping[int, list[int]]:
        """Each original, and then its near-duplicates."""
        copies = defaultdict(list)
        for number, picture in enumerate(self.pictures):
            if picture.original != number:
                copies[picture.original].append(number)
        return {original: [original, *others] for original, others in copies.items()}

    @cached_property
    def anchors(self) -> list[Point | None]:
        """A point deep inside each part, by which it is known however the parts are grouped."""
        if self.masks is None:
            return [None] * len(self.tiles)
        height, width = self.masks.shape[1:]
        depth = self.masks.float()
        for _ in range(3):
            depth = F.avg_pool2d(depth, 5, 1, 2) * self.masks
        places = (divmod(deepest, width) for deepest in depth.flatten(1).argmax(1).tolist())
        return [
            (round(100 * (x + 0.5) / width), round(100 * (y + 0.5) / height))
            if mask.any()
            else None
            for (y, x), mask in zip(places, self.masks, strict=True)
        ]

    def tiles_at(self, picture: int, point: Point | None, role: Role | None) -> list[int]:
        """The tiles of a picture that cover a point and have a role. None asks for any."""
        own = [n for n in self.tiles_of[picture] if role in (None, self.tiles[n].role)]
        if point is None or self.masks is None:
            return [] if point else own
        sides = zip(point, self.masks.shape[:0:-1], strict=True)
        x, y = (min(side - 1, place * side // 100) for place, side in sides)
        return [number for number in own if self.masks[number, y, x]]

    @cached_property
    def _plain(self) -> str:
        return json.dumps([[*map(asdict, self.groups)], self.pictures, self.tiles, self.settings])


def next_copy(identity: str) -> str:
    """Exact copies are told apart by their turn, so that one can be dropped and another kept."""
    return digest(identity)[:IDENTITY_LENGTH]


def _identities(digests: Sequence[str]) -> list[str]:
    latest, identities = dict[str, str](), []
    for own in digests:
        latest[own] = next_copy(latest[own]) if own in latest else own[:IDENTITY_LENGTH]
        identities.append(latest[own])
    return identities


def _tiles(groups: Groups) -> tuple[Tile, ...]:
    tiles: list[Tile] = []
    for columns in rivals_among(groups.roles):
        role, best = groups.roles[columns[0]], groups.soft_assignment[:, columns].argmax(1).tolist()
        for picture, row in enumerate(groups.members[:, columns].tolist()):
            own = [
                Tile(picture, role, k, k) for k, inside in zip(columns, row, strict=True) if inside
            ]
            tiles += own or [Tile(picture, role, None, columns[best[picture]])]
    return tuple(tiles)


def _chosen(settings: GroupSettings, extractor: str) -> str:
    values = ((field, getattr(settings, field.name)) for field in fields(settings))
    changed = (f"{field.name}={value}" for field, value in values if value != field.default)
    return " ".join([*extractor.split(), *changed])
