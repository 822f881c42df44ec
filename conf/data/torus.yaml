# 10,000 points on a torus, without targets.
_target_: runner.data.shapes.torus
