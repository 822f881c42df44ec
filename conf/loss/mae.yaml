# Mean absolute error.
_target_: runner.tasks.losses.mae
_predicts_: numbers
