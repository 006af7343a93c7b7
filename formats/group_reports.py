"""The report of Find Groups, read back as groups. People may have edited it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import get_args

import torch

from ..kernels.concepts.concept import Role
from ..kernels.errors import UserError
from ..kernels.grouping import Group, Groups, GroupSettings
from ..kernels.grouping.by_hand import confirmed_groups
from ..kernels.grouping.edits.text import checked_name
from ..kernels.pictures import Pictures
from ..kernels.progress import Observer, unobserved


def read_groups(path: Path, pictures: Pictures, observe: Observer = unobserved) -> Groups:
    """Of those pictures. One that the report does not list is a stray."""
    try:
        report = json.loads(path.read_bytes())
        entries = report["groups"]
        groups = [_group(entry) for entry in entries]
        listed = [set(_texts(entry["pictures"])) for entry in entries]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"'{path.name}' is not a report of groups ({error!r:.200}).") from error
    if any(group.role == "part" for group in groups):
        raise UserError("A report does not hold the masks of parts. Use `--find parts` instead.")
    if missing := set().union(*listed) - set(pictures.names):
        raise UserError(f"'{path.name}' lists '{min(missing)}', which is not among the pictures.")
    members = torch.tensor([[name in own for own in listed] for name in pictures.names])
    return replace(
        confirmed_groups(pictures, members, groups, observe=observe),
        settings=GroupSettings(ignore_colour=report.get("ignore_colour") is True),
        extractor=str(report.get("extractor") or ""),
    )


def _group(entry: dict[str, object]) -> Group:
    (name,), role = _texts([entry["name"]]), entry.get("role", "subject")
    if role not in get_args(Role):
        raise ValueError(f"there is no role {role}")
    words, repeats = entry.get("words", ""), entry.get("repeats", 1)
    if not isinstance(words, str) or type(repeats) is not int or repeats < 1:
        raise ValueError(f"{name} needs text for its words and at least 1 for its repeats")
    suggestions = _texts(entry.get("suggestions", []))
    return Group(checked_name(name), role, suggestions, words, repeats)  # type: ignore[arg-type]


def _texts(values: object) -> tuple[str, ...]:
    if not isinstance(values, list) or not all(isinstance(v, str) and v.strip() for v in values):
        raise TypeError(f"{values} is not a list of names")
    return tuple(values)
