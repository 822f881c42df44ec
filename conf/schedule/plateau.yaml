# Multiplied by factor when validation stops improving.
_target_: runner.optim.schedules.Plateau
factor: 0.5
patience: 3
min_delta: 0.0
final: 0.0
