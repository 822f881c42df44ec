# Clamp weights between min and max.
_target_: runner.gradients.constraints.value_range
min: -1.0
max: 1.0
