# Orthogonalised momentum for matrices, AdamW for the rest (Jordan et al. 2024).
_target_: keras.optimizers.Muon
learning_rate: 1.0e-3
momentum: 0.95
nesterov: true
ns_steps: 5
rms_rate: 0.2
weight_decay: 0.004
adam_beta_1: 0.9
adam_beta_2: 0.999
adam_weight_decay: 0.004
adam_lr_ratio: 1.0
epsilon: 1.0e-7
exclude_layers: null
exclude_embeddings: true
