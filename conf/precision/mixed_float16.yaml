# Compute in float16 and keep float32 weights, with a loss scale.
_policy_: mixed_float16
loss_scale: 32768.0
dynamic: true
growth_interval: 2000
