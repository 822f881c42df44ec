# Multiplied by rate over every span of steps.
_target_: runner.optim.schedules.exponential
steps: null
rate: 0.1
staircase: false
