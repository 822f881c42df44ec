# Add weight × Σw² to the loss.
_target_: runner.gradients.penalties.l2
weight: 1.0e-4
