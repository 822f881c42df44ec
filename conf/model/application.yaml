# Any network of keras.applications with a new head, from scratch or from model.weights.
_target_: runner.models.application.build
name: MobileNetV2
weights: null
alpha: null
dropout: 0.0
