# For a task that has no network.
_target_: null
