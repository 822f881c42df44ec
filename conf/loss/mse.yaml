# Mean squared error.
_target_: runner.tasks.losses.mse
_predicts_: numbers
