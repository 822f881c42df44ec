"""Repeats a run up to one of its steps, to take that step apart or to fork there."""
