# Constant factors that change at the boundaries: by default at 1/2 and 3/4 of the run.
_target_: runner.optim.schedules.piecewise
boundaries: null
factors: [1.0, 0.1, 0.01]
