_target_: own.weighted
