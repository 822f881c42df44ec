# Squared error up to delta, absolute error beyond it.
_target_: runner.tasks.losses.huber
_predicts_: numbers
delta: 1.0
