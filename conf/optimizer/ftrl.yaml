# Follow the regularised leader (McMahan et al. 2013).
_target_: runner.optim.ftrl.Ftrl
learning_rate: 0.05  # Keras's 1e-3 barely moves.
learning_rate_power: -0.5
initial_accumulator_value: 0.1
l1_regularization_strength: 0.0
l2_regularization_strength: 0.0
l2_shrinkage_regularization_strength: 0.0
beta: 0.0
weight_decay: null
