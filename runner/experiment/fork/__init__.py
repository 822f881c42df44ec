"""Starts a new run from any step of another, with other settings."""
