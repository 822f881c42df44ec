# Cosine decay with warm restarts (Loshchilov and Hutter 2017).
_target_: runner.optim.schedules.cosine_restarts
steps: null
cycles: 3
stretch: 2.0
shrink: 1.0
final: 0.0
