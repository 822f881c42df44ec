# 1 / (1 + rate × step / steps).
_target_: runner.optim.schedules.inverse_time
steps: null
rate: 9.0
staircase: false
