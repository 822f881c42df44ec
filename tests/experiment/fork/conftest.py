from replays import analyse, contents, fork  # noqa: F401
