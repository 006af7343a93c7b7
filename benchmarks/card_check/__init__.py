"""`make card-check`: what only a machine with a GPU can show, in one report."""
