# Scale each unit's weights to a norm of 1.
_target_: runner.gradients.constraints.unit_norm
match: kernel
