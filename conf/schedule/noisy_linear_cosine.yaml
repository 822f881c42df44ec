# linear_cosine with decaying noise (Bello et al. 2017).
_target_: runner.optim.schedules.noisy_linear_cosine
steps: null
periods: 0.5
alpha: 0.0
beta: 0.001
variance: 1.0
decay: 0.55
