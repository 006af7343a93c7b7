"""From groups to a training set: which pictures go into which folder, and with which caption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

from ..kernels.captions import PLACEHOLDER, own_trigger, with_trigger
from ..kernels.concepts.renaming import NUMBERED
from ..kernels.folder_names import Folder, name_for
from ..kernels.grouping import Group, Groups
from ..kernels.grouping.by_folders import sorting_of
from ..kernels.identity import same_picture, signature
from .trainers import Trainer


@dataclass(frozen=True)
class Example:
    picture: int
    caption: str
    masked_by: int  # the picture whose mask it has: itself, or a copy that was left out
    part: int | None = None  # the group whose mask it has as well


@dataclass
class Plan:
    folders: defaultdict[Folder, list[Example]] = field(default_factory=lambda: defaultdict(list))
    left_out: list[dict[str, str]] = field(default_factory=list)  # for JSON


def plan_training_set(groups: Groups, trainer: Trainer) -> Plan:
    """A scene is in the folder of each of its parts. Any other picture is in one folder."""
    planner, plan = _Planner(groups, trainer), Plan()
    kept: set[int] = set()
    twins: dict[int, int] = {}
    for home, copies in planner.homes():
        example = planner.example(home, copies)
        plan.folders[planner.folder(home, example.picture)].append(example)
        kept.add(example.picture)
        twins |= dict.fromkeys(copies, example.picture)
    names, captions = groups.pictures.names, groups.pictures.captions
    for index, folder in enumerate(planner.sorting):
        if index in kept:
            continue
        if folder and folder.use == "regularisation" and index not in twins:
            plan.folders[folder].append(Example(index, captions[index] or folder.words, index))
            continue
        why = f"a copy of {names[twins[index]]}" if index in twins else "in no group"
        plan.left_out.append({"picture": names[index], "why": why, "caption": captions[index]})
    return plan


def _triggers(groups: Sequence[Group]) -> list[str]:
    """Each one's name, or the words that its name had to stand in for. No two are the same."""
    triggers: list[str] = []
    for group in groups:
        nearest = name_for(group.words)
        stands_in = group.name == nearest if nearest else NUMBERED.fullmatch(group.name)
        free = group.words and group.words not in triggers
        triggers.append(group.words if stands_in and free else group.name)
    return triggers


class _Planner:
    def __init__(self, groups: Groups, trainer: Trainer) -> None:
        self.groups, self.pictures, self.trainer = groups, groups.pictures, trainer
        sorting = sorting_of(self.pictures.names, groups.settings)
        self.sorting = sorting or [None] * len(self.pictures)
        self.memberships = [row.nonzero().flatten().tolist() for row in groups.members]
        for own in self.memberships:
            own.sort(key=lambda k: groups.groups[k].role == "look")
        self.triggers = _triggers(groups.groups)

    def homes(self) -> list[tuple[int, list[int]]]:
        """Each group that is a folder, with each of its pictures as the list of its copies."""
        found = defaultdict[tuple[int, int], list[int]](list)
        for index, own in enumerate(self.memberships):
            for home in own[:1] if self.groups.masks is None else own:
                found[home, self.groups.duplicates.get(index, index)].append(index)
        return [(home, copies) for (home, _), copies in sorted(found.items())]

    def example(self, home: int, copies: Sequence[int]) -> Example:
        """The best copy, with the caption or the mask of another if it has none itself."""
        if len(copies) > 1:
            copies = sorted(copies, key=self.pictures.fidelity, reverse=True)
        best = copies[0]
        masked = next((index for index in copies if self._mask_digests[index]), best)
        if masked != best and not self._same_frame(masked, best):
            best = masked
        captioned = next((n for n in (best, *copies) if self.pictures.captions[n]), best)
        part = None if self.groups.masks is None else home
        shown = self.memberships[best] if part is None else [part]
        return Example(best, self._caption(captioned, shown), masked, part)

    def folder(self, home: int, picture: int) -> Folder:
        """`10_dog` and `2_dog` are one group, and their pictures keep their repeats."""
        group, own = self.groups.groups[home], self.sorting[picture]
        stayed = own and own.use == "group" and own.words == group.words
        return Folder(self.triggers[home], own.repeats if own and stayed else group.repeats)

    def _caption(self, picture: int, shown: Sequence[int]) -> str:
        caption, own = self.pictures.captions[picture], self.sorting[picture]
        (first, *others), former = (self.triggers[k] for k in shown), ""
        if caption and own and own.kohya and own.use == "group":
            former = self._own_triggers[own.words]
            first = former if first == own.words and former else first

        def triggered(text: str) -> str:
            if not text:
                return ", ".join([first, *others])
            text = PLACEHOLDER.sub(lambda _: first, text)
            return with_trigger(reduce(with_trigger, others, text), first, former)

        match self.trainer.reads:
            case "any line":
                return "\n".join(map(triggered, caption.split("\n")))
            case "the first line":
                line, *rest = caption.split("\n")
                return "\n".join([triggered(line), *rest])
        return triggered(caption)

    def _same_frame(self, first: int, second: int) -> bool:
        """A mask does not fit a cropped copy."""
        one, other = (signature(self.groups.sources[n].thumbnail) for n in (first, second))
        return bool(same_picture(one, other))

    @cached_property
    def _mask_digests(self) -> Sequence[str]:
        return self.pictures.mask_digests()

    @cached_property
    def _own_triggers(self) -> dict[str, str]:
        """By the words of each folder."""
        captions = defaultdict[str, list[str]](list)
        for folder, caption in zip(self.sorting, self.pictures.captions, strict=True):
            if folder and folder.use == "group":
                captions[folder.words].append(caption)
        return {words: own_trigger(words, own) for words, own in captions.items()}
