"""What to call something whose name is taken."""

from collections.abc import Container, Iterator
from itertools import count


def numbered(name: str) -> Iterator[str]:
    """The name, and then what to try when it is taken."""
    yield name
    yield from (f"{name}_{number}" for number in count(2))


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, or else the first of `name_2`, `name_3`, ... that is free."""
    return next(each for each in numbered(name) if each not in taken)
