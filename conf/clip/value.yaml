# Clamp each entry to ±threshold, or to min and max.
_target_: runner.gradients.clips.value
threshold: 1.0
min: null
max: null
