# Set negative weights to 0.
_target_: runner.gradients.constraints.non_negative
match: kernel
