from replays import analyse, contents  # noqa: F401
