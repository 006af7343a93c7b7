"""From pictures to groups, without a checkpoint."""

from .find import FindGroups

NODES: list[type] = [FindGroups]
