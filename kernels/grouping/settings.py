"""What a user can set for grouping."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from ..concepts.concept import Role
from ..errors import UserError
from ..limits import CONCEPTS

Find = Literal["subjects", "looks", "subjects and looks", "parts"]
By = Literal["auto", "content", "folders"]

ROLES: Mapping[Find, tuple[Role, ...]] = {
    "subjects": ("subject",),
    "looks": ("look",),
    "subjects and looks": ("subject", "look"),
    "parts": ("part",),
}

# The nodes' tooltips and the command's help.
HELP = {
    "num_groups": "How many groups to make. 0 chooses.",
    "find": "subjects: the kind of thing that a picture shows. looks: its style, palette and "
    "light. subjects and looks: one of each in every picture. parts: things that recur in scenes.",
    "looks": "For subjects and looks: how many of them are looks. 0 chooses.",
    "ignore_colour": "Compare subjects and parts in grey, so that a red coat and a blue one go "
    "together. For subjects and looks it is always so.",
    "by": "content: by what the pictures show. folders: each subfolder is a group, and loose "
    "pictures join the nearest or stay out. auto: folders if they are named as for kohya, such as "
    "10_sks dog, and else content. Folders make num_groups count for nothing.",
}


@dataclass(frozen=True)
class GroupSettings:
    num_groups: int = 0
    find: Find = "subjects"
    looks: int = 0
    ignore_colour: bool = False
    by: By = "auto"

    def __post_init__(self) -> None:
        if self.find not in ROLES:
            raise UserError(f"`find` must be one of: {', '.join(ROLES)}.")
        if self.by not in get_args(By):
            raise UserError(f"`by` must be one of: {', '.join(get_args(By))}.")
        if self.by == "folders" and self.find == "parts":
            raise UserError("Folders hold whole pictures. To find parts, set `by` to content.")
        for name in ("num_groups", "looks"):
            if getattr(self, name) < 0:
                raise UserError(f"`{name}` must be 0 or more, not {getattr(self, name)}.")
            CONCEPTS.check(getattr(self, name), "The set")
        if len(self.roles) > 1 and 0 < self.num_groups <= max(self.looks, 1):
            raise UserError(
                f"Subjects and looks are counted together, so {self.num_groups} leaves no room "
                "for both. Ask for more, or lower `looks`."
            )

    @property
    def roles(self) -> tuple[Role, ...]:
        return ROLES[self.find]

    @property
    def in_grey(self) -> bool:
        """Where looks are found too, colour belongs to them."""
        return self.ignore_colour or "look" in self.roles
