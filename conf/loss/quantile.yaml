# Pinball loss: predicts the given quantile of the target.
_target_: runner.tasks.losses.quantile
_predicts_: numbers
quantile: 0.5
