# Dense layers on flattened inputs. hidden=[] is a linear model.
_target_: runner.models.mlp.build
hidden: [64, 64]
activation: relu
dropout: 0.0
batch_norm: false
