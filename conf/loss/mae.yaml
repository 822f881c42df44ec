# Mean absolute error.
_target_: runner.nn.losses.mae
_predicts_: numbers
