"""Experience for reinforcement learning. The algorithms are in `runner.tasks`."""
