"""Repeats a stored run up to a step, and checks it against the run's trace."""
