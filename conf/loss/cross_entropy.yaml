# Softmax cross-entropy, for one class out of several.
_target_: runner.nn.losses.cross_entropy
_predicts_: classes
label_smoothing: 0.0
class_weights: null
