# Squared error up to delta, absolute error beyond it.
_target_: runner.nn.losses.huber
_predicts_: numbers
delta: 1.0
