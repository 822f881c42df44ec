"""Turns a call of `fit` into a run: its overrides, its config, its folder and its identity."""
