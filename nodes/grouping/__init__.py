"""From pictures to groups, without a checkpoint."""

from .find import FindGroups
from .training_set import SaveTrainingSet

NODES: list[type] = [FindGroups, SaveTrainingSet]
