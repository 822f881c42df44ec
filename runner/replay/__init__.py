"""Goes back to any step of a run, to take that step apart or to start a new run from it.

`rewind` repeats the steps since a checkpoint, and `reproduction` checks them against the trace.
A fork gets its config from `settings`, its state from `transplant` and its folder from `fork`.
`dissect` hands the task's step the updaters of `probes`, which measure its `anatomy`, its
`examples` and their `sources`, what went `nonfinite`, and the `noise` scale.
"""
