"""The pieces of the composer's language, each with its near misses. See `and_syntax.py`."""
