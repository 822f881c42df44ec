# For a task that needs none, such as one with an environment.
_target_: null
