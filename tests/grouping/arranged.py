"""Groups as a test says that they were found, of pictures that are known by a number."""

import torch
import torch.nn.functional as F

from concept_discovery.kernels.concepts.concept import Source
from concept_discovery.kernels.grouping import Group, Groups, GroupSettings
from concept_discovery.kernels.grouping.edits import Found, read_board
from concept_discovery.kernels.pictures import InMemory, resized


def picture(number, side=32):
    blotches = torch.rand(3, 4, 4, generator=torch.Generator().manual_seed(number))
    return resized(resized(blotches, 128, 128), side, side)


def found(*groups, strays=(), doubtful=(), copies=(), looks=(), names=None, side=32, **settings):
    """Each of `groups` and `looks` lists its pictures. They are named 0.png, 1.png and so on."""
    numbers = sorted({*strays, *(number for group in groups for number in group)})
    tensors = [picture(number, side) for number in numbers]
    names = names or [f"{number}.png" for number in numbers]
    members = torch.tensor([[number in own for own in (*groups, *looks)] for number in numbers])
    roles = ["subject"] * len(groups) + ["look"] * len(looks)
    odds = (members + 0.1).split([len(groups), len(looks)], dim=1)
    return Groups(
        tuple(Group(f"c{k + 1}", role, (f"word {k + 1}",)) for k, role in enumerate(roles)),
        tuple(map(Source.of, names, tensors)),
        members,
        torch.cat([F.normalize(each, p=1) for each in odds], dim=1),
        torch.tensor([number in doubtful for number in numbers]),
        torch.zeros(len(numbers), dtype=torch.bool),
        {numbers.index(copy): numbers.index(first) for copy, first in dict(copies).items()},
        None,
        InMemory(tensors, names),
        settings=GroupSettings(**settings),
        points={"subject": torch.tensor(numbers).float()[:, None]},
    )


def numbers_in(groups):
    """The pictures of each group, by its name."""
    report = groups.report["groups"]
    return {g["name"]: [int(name.split(".")[0]) for name in g["pictures"]] for g in report}


def on_the_board(groups, commands, before=""):
    """The text that the board writes for those corrections."""
    return read_board(Found.of(groups), f"{before}\n{commands}").text()
