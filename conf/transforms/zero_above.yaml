# Zero the gradient when the global norm is above threshold.
_target_: runner.gradients.transforms.zero_above
threshold: 100.0
