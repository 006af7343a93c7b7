"""The server's half of the board on Find Groups.

The page sends the text of `edits` and what the user did, and gets the new text and what to draw.
So a correction needs no job, and the page knows nothing of what the text means.
"""

from .keeping import large_picture, page_of_tiles, show_board
from .view import answer

__all__ = ["answer", "large_picture", "page_of_tiles", "show_board"]
