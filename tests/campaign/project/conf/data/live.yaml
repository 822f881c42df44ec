_target_: live.load
form: dataset
