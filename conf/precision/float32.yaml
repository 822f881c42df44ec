# Everything in float32.
_policy_: float32
