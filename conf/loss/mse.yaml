# Mean squared error.
_target_: runner.nn.losses.mse
_predicts_: numbers
