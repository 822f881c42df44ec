# Scale each unit's weights down to a norm of max.
_target_: runner.gradients.constraints.max_norm
match: kernel
max: 2.0
