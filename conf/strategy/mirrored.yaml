# Split each batch over this machine's GPUs, or over logical CPU devices.
_target_: runner.gradients.replicas.mirrored
replicas: null
