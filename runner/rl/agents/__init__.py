"""Reinforcement-learning algorithms, one file each, and their base classes."""
