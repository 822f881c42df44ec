# global_norm on each example's gradient, before the mean.
_target_: runner.gradients.clips.global_norm
_per_example_: true
threshold: 1.0
