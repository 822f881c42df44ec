# One device.
_target_: runner.gradients.replicas.single
