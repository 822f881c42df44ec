# The same learning rate throughout.
_target_: runner.optim.schedules.constant
