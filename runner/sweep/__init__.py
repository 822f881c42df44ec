"""Sweeps: many jobs under one folder and one parent run.

`start` and `resume` check what was typed, and make or reopen the folder. A `SweepRunner` then has
an `Executor` run the jobs that a `JobQueue` hands out. Only a `worker` imports TensorFlow.
"""
