# Mean of |error|^power between two quantiles of the batch, which ignores outliers.
_target_: runner.nn.losses.trimmed
_predicts_: numbers
_coupled_: true
power: 2.0
lower: 0.0
upper: 0.8
