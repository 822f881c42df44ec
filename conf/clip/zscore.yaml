# Scale down norms that are over threshold standard deviations above the running mean.
_target_: runner.gradients.clips.ZScore
threshold: 2.5
