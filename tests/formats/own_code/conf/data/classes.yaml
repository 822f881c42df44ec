_target_: own.classes
