# Adam that anticipates its next step, for games such as GANs (Daskalakis et al. 2018).
_target_: runner.optim.optimistic_adam.OptimisticAdam
learning_rate: 1.0e-3
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-7
weight_decay: null
