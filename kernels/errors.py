"""The one kind of error that is the user's to fix."""

from collections.abc import Iterator
from contextlib import contextmanager

# A package by its name alone would be the newest, which may replace the host's torch or Pillow.
INSTALL = "in the pack's folder and with its Python, run python -m pip install -r requirements.txt"


class UserError(ValueError):
    """Its message names the cause and says what to change."""


class UnknownClassError(UserError):
    """The name of a class means nothing to this network, though it may to another."""


@contextmanager
def needs(package: str, feature: str) -> Iterator[None]:
    """Around the import of a package that ComfyUI does not bring, where it is first used."""
    try:
        yield
    except ImportError as error:
        raise UserError(f"{feature} needs {package} ({error}): {INSTALL}") from error
