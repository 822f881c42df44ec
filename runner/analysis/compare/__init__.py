"""Ranks the configurations of runs and sweeps."""
