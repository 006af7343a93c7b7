"""Where discovery starts: which pictures, or parts of them, belong together by their features."""

from .opinion import Opinion
from .parts import find_parts
from .roles import group_pictures
from .view import Grouping

__all__ = ["Grouping", "Opinion", "find_parts", "group_pictures"]
