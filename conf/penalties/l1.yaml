# Add weight × Σ|w| to the loss.
_target_: runner.gradients.penalties.l1
weight: 1.0e-4
