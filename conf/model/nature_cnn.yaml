# Strided convolutions, for agents that observe pictures or stacks of them (Mnih et al. 2015).
_target_: runner.models.nature_cnn.build
filters: [32, 64, 64]
hidden: [512]
