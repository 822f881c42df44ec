# Scale each tensor down to a norm of threshold times its number of entries.
_target_: runner.gradients.clips.average_norm
threshold: 1.0
