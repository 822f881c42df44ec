# Draw each trial's values near those that did well (tree-structured Parzen estimator).
trials: 30
prune: false
metric: null
seed: 0
# Trials drawn at random before the estimator takes over.
startup: 10
