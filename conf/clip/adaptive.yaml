# Limit each unit's gradient to threshold times the norm of its weights.
_target_: runner.gradients.clips.adaptive
threshold: 0.01
exempt_last_layer: true
