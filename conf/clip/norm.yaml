# Scale each tensor down to a norm of threshold.
_target_: runner.gradients.clips.norm
threshold: 1.0
