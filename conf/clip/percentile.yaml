# global_norm, at a percentile of the recent norms.
_target_: runner.gradients.clips.Percentile
percentile: 10.0
window: 1000
