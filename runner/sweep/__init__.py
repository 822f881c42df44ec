"""Sweeps: many jobs under one folder and one parent run."""
