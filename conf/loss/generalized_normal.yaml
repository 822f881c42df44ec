# Negative log-likelihood of a generalised normal error with a learned scale.
_target_: runner.nn.losses.GeneralizedNormal
_predicts_: numbers
power: 2.0
