# A linear decay times a cosine (Bello et al. 2017).
_target_: runner.optim.schedules.linear_cosine
steps: null
periods: 0.5
alpha: 0.0
beta: 0.001
