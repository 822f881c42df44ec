"""Sweeps: many jobs under one folder and one parent run.

`commands` checks what was typed and makes or reopens the folder. An agenda (`agenda`, `search`)
says which job is next, and a `session` runs it: on a `pool` of warm workers, `local` or on a
`ray_cluster`, or through one of Hydra's `launchers`. Only a `worker` imports TensorFlow.
"""
