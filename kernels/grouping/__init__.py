"""Features in, groups out: which pictures, or parts of them, belong together."""

from .by_folders import needs_features
from .features import NO_STORE, FeatureStore
from .find import find_groups
from .groups import Group, Groups
from .settings import HELP, ROLES, By, Find, GroupSettings

__all__ = [
    "HELP",
    "NO_STORE",
    "ROLES",
    "By",
    "FeatureStore",
    "Find",
    "Group",
    "GroupSettings",
    "Groups",
    "find_groups",
    "needs_features",
]
