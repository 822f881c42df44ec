"""Finds stored runs and sweeps, and opens them with their configs."""
