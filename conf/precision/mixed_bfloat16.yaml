# Compute in bfloat16 and keep float32 weights. Needs no loss scale.
_policy_: mixed_bfloat16
