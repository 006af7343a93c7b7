"""From pictures or their groups to trained concepts. discover.py lists the stages in order."""
