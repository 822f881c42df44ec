# A power curve from 1 down to final, linear by default, optionally in cycles.
_target_: runner.optim.schedules.polynomial
steps: null
final: 0.0
power: 1.0
cycle: false
