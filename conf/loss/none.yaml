# No targets: the model's own train_step is given the inputs alone.
_target_: null
_predicts_: nothing
