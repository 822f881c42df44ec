# Pinball loss: predicts the given quantile of the target.
_target_: runner.nn.losses.quantile
_predicts_: numbers
quantile: 0.5
