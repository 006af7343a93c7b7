"""The syntax of `edits`. It knows no pictures.

People write commands, which are carried out in order:

    <corgi>: group of IMG_0012.jpg
    drop:
    Screenshot 4.png

The board writes a record of all that it showed, one for each folder:

    board 5d41402abc4b dinov2-small num_groups=5
    | subject <corgi>!: #3fa9c2d1e0b4! #77ab01c9d2e3 #0c1d2e3f4a5b?
    | drop: #9e107d9d372b!
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, cast, get_args

from ...concepts.concept import IDENTITY_LENGTH, Role
from ...concepts.renaming import ARROW, IDENTITY, NAME
from ...errors import UserError
from .found import Point

ROLE = "|".join(get_args(Role))
KEY = f"[0-9a-f]{{{IDENTITY_LENGTH}}}"
MARK = re.compile(rf"#({KEY})(?:@(\d{{1,3}}),(\d{{1,3}}))?([!?]?)")
RECORD = re.compile(rf"board\s+({KEY})(\s.*)?")
ROW = re.compile(rf"\|\s*(?:drop|({ROLE})\s*<([^<>]+)>(!?))\s*:(.*)")
HEADING = re.compile(  # without its colon, `<c4>` is an item
    rf"(?:(?:(?P<role>{ROLE})\s*)?<(?P<name>[^<>]*)>"
    rf"|(?P<verb>drop|split|new)(?:\s+(?P<of>{ROLE}))?)\s*:(?P<rest>.*)",
    re.IGNORECASE,
)
HOW = "Begin with `<name>:`, `drop:`, `new:` or `split:`, and list pictures or groups, one a line."


class State(Enum):
    OPEN = "?"  # doubtful, and left to the diffusion model
    SEEN = ""
    CORRECTED = "!"


class Mark(NamedTuple):
    """A picture, or the part of it at a point."""

    identity: str
    point: Point | None
    state: State

    @classmethod
    def read(cls, word: str) -> "Mark | None":
        if not (found := MARK.fullmatch(word)):
            return None
        identity, across, down, state = found.groups()
        return cls(identity, (int(across), int(down)) if across else None, State(state))

    def __str__(self) -> str:
        point = f"@{self.point[0]},{self.point[1]}" if self.point else ""
        return f"#{self.identity}{point}{self.state.value}"


class Row(NamedTuple):
    """A group as the board showed it. What is left out has no role."""

    role: Role | None
    name: str
    named: bool  # by the user
    marks: Sequence[Mark]

    def __str__(self) -> str:
        heading = f"{self.role} <{self.name}>{'!' * self.named}" if self.role else "drop"
        return " ".join([f"| {heading}:", *map(str, self.marks)])


class Record(NamedTuple):
    key: str  # of what was found then
    settings: str
    rows: list[Row]

    def __str__(self) -> str:
        return "\n".join([f"board {self.key} {self.settings}".strip(), *map(str, self.rows)])


@dataclass
class Command:
    line: int
    verb: str  # drop, new, split, or move for a named group
    name: str
    role: Role | None
    items: list[tuple[int, str]] = field(default_factory=list)  # each with its line's number


def parse(text: str) -> tuple[list[Record], list[Command]]:
    records: list[Record] = []
    commands: list[Command] = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        with on_line(number):
            if not (line := line.removeprefix("\ufeff").strip()):
                continue
            if found := RECORD.fullmatch(line):
                records.append(Record(found[1], " ".join((found[2] or "").split()), []))
            elif records and (found := ROW.fullmatch(line)):
                records[-1].rows.append(_row(found))
            elif found := HEADING.fullmatch(line):
                commands.append(_command(found, number))
            elif commands:
                commands[-1].items.append((number, line))
            else:
                raise UserError(f"Cannot read '{line:.80}'. {HOW}")
    for command in commands:
        if not command.items:
            with on_line(command.line):
                raise UserError("Nothing is listed after it. Add a picture, or remove the line.")
    return records, commands


@contextmanager
def on_line(number: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Line {number} of `edits`: {error}") from error


def checked_name(typed: str) -> str:
    """As a prompt can hold it between < and >."""
    name = " ".join(typed.strip().removeprefix("<").removesuffix(">").split())
    if not NAME.fullmatch(name) or ARROW.search(name) or IDENTITY.fullmatch(name):
        raise UserError(f"'{typed}' is no name. A name needs a letter or digit, and no <, > or =.")
    return name


def _row(found: re.Match[str]) -> Row:
    role, name, named, words = found.groups("")
    marks = []
    for word in words.split():
        if (mark := Mark.read(word)) is None:
            raise UserError(f"The board did not write '{word:.40}'. Undo the change to this line.")
        marks.append(mark)
    return Row(cast(Role, role) or None, name and checked_name(name), bool(named), marks)


def _command(found: re.Match[str], line: int) -> Command:
    role = cast(Role, (found["role"] or found["of"] or "").lower()) or None
    name = "" if found["verb"] else checked_name(found["name"])
    rest = found["rest"].strip()
    return Command(line, (found["verb"] or "move").lower(), name, role, [(line, rest)] * bool(rest))
