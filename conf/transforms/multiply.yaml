# Multiply by factor.
_target_: runner.gradients.transforms.multiply
factor: 1.0
