"""Reinforcement learning: environments, experience and the agents."""
