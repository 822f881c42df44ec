# Half a cosine wave, from 1 down to final.
_target_: runner.optim.schedules.cosine
steps: null
final: 0.0
