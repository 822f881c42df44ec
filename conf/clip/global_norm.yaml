# Scale all tensors together down to a joint norm of threshold.
_target_: runner.gradients.clips.global_norm
threshold: 1.0
