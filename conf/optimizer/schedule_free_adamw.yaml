# AdamW that averages its iterates in place of a schedule (Defazio et al. 2024).
_target_: runner.optim.schedule_free.ScheduleFreeAdamW
learning_rate: 2.5e-3
beta_1: 0.9
beta_2: 0.999
epsilon: 1.0e-8
weight_decay: null
