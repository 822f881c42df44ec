"""Sweeps: many jobs under one folder and one parent run.

`start` and `resume` check what was typed, and make or reopen the folder. The `conductor` takes it
from there. An `agenda` or a `search` says which job is next, and the `venue` runs it: on a `pool`
of warm workers, `local` or on a `ray_cluster`, or through one of Hydra's `launchers`. Only a
`worker` imports TensorFlow.
"""
