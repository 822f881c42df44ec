# Skip the update when the global norm is above threshold.
_target_: runner.gradients.transforms.skip_above
threshold: 100.0
