# Sigmoid cross-entropy, for two classes or several yes/no labels.
_target_: runner.nn.losses.binary_cross_entropy
_predicts_: flags
label_smoothing: 0.0
class_weights: null
