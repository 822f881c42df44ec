# Leave gradients as they are. Their norm is still recorded.
_target_: null
