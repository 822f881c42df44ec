# Add weight × the norm of the loss's gradient. The weight may be negative.
_target_: runner.gradients.penalties.gradient_norm
_on_gradients_: true
weight: 0.01
