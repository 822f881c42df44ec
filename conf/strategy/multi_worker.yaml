# Split each batch over the processes that TF_CONFIG lists.
_target_: runner.gradients.replicas.multi_worker
