_target_: own.padded
