"""Runs a user's unchanged script, with each `Model.fit` in it trained as `runner.fit` trains it."""
